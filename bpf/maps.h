/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The three ring buffers to user space, and the counters of the records that did not fit in them. */
#pragma once

#include "kernel.h"

enum record_kind {
	RECORD_CALL = 1,
	RECORD_FREQUENCY,
	RECORD_FREQUENCY_LIMITS,

	RECORD_STACK_BYTES,
	RECORD_SNAPSHOT,
	RECORD_SAMPLE,
	RECORD_WALL_SAMPLE,
	RECORD_PYTHON_STACK,
	RECORD_PYTHON_CODE,

	RECORD_FORK,
	RECORD_EXEC,
	RECORD_LIBRARY,
	RECORD_LEADER_EXIT,
	RECORD_EXIT,
	RECORD_ACTIVITY,
	RECORD_UNTRACED_CALL,
};

struct record_header {
	enum record_kind kind;
	__u32 process; /* the id of a struct process */
};

/* The maximum size of one stack read. The buffer is in task storage, which some kernels limit to 8 KiB. */
#define WINDOW_SIZE (7 << 10)

#define EVENTS_SIZE (16 << 20)
#define SNAPSHOTS_SIZE (16 << 20)

/* Calls and CPU frequencies. User space polls it while records are arriving. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, EVENTS_SIZE);
} events SEC(".maps");

/* Stack bytes and Python frames. They are large, and in the same ring would cause calls to be dropped. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, SNAPSHOTS_SIZE);
} snapshots SEC(".maps");

/* Forks, execs, library loads and exits. The attachment races the first copy, so they need low latency. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} lifecycle SEC(".maps");

/* The kinds of call whose losses are counted separately. Counted copies are counted apart from all of them.
 */
enum __attribute__((packed)) call_kind {
	CALL_OTHER,
	CALL_ALLOCATION, /* or a free */
	CALL_COLLECTIVE,
	CALL_RANGE,
	CALL_LAUNCH,
	CALL_KIND_COUNT,
};

struct losses {
	__u64 calls; /* the sum of the counts in lost_calls */
	__u64 calls_by_kind[CALL_KIND_COUNT];
	__u64 samples;
	__u64 frequencies;
	__u64 lifecycle;
	__u64 processes;
} lost;

#define COUNT_LOST(counter, count) __sync_fetch_and_add(&lost.counter, count)

enum loss_bucket_layout {
	LOSS_BUCKET_SHIFT = 26, /* a bucket spans 67 ms */
	LOSS_BUCKET_COUNT = 2048,
};

/*
 * The cumulative counts of lost calls, indexed by start time modulo 137 s. User space derives the interval of
 * a loss from them, even if it reads them long after the loss. Nothing resets them, so no read races with a
 * write.
 */
struct loss_bucket {
	__u64 copies;
	__u64 copy_bytes;
	__u64 calls_by_kind[CALL_KIND_COUNT];
} lost_calls[LOSS_BUCKET_COUNT];

/* Counts a lost call of kind that began at start. It is a copy of byte_count bytes if is_copy is set. */
__noinline int count_lost_call(__u64 start, __u64 kind, bool is_copy, __u64 byte_count)
{
	struct loss_bucket *bucket = &lost_calls[(start >> LOSS_BUCKET_SHIFT) % LOSS_BUCKET_COUNT];

	if (is_copy) {
		__sync_fetch_and_add(&bucket->copy_bytes, byte_count);
		__sync_fetch_and_add(&bucket->copies, 1);
	} else if (kind < CALL_KIND_COUNT) {
		__sync_fetch_and_add(&bucket->calls_by_kind[kind], 1);
		COUNT_LOST(calls_by_kind[kind], 1);
	}
	COUNT_LOST(calls, 1); /* last, since user space reads the buckets only when this has changed */
	return 0;
}

enum phase {
	PHASE_STARTING, /* uprobes are being attached; calls are ignored until all are */
	PHASE_TRACING,
	PHASE_FINISHING, /* entries are ignored, but open calls may still end */
	PHASE_STOPPED,
};

volatile enum phase phase;

/* Set by the reader of the events ring before it sleeps. A wake-up costs the target as much as sixty records.
 */
__u64 reader_asleep;

/* Writes size bytes of record to the events ring, and returns false if it is full. */
static __always_inline bool send_event(void *record, __u64 size)
{
	bool should_wake = reader_asleep && __sync_lock_test_and_set(&reader_asleep, 0);

	return !bpf_ringbuf_output(&events, record, size,
				   should_wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/* Returns the current task's value in the task storage map, or NULL if it cannot be allocated. */
static __always_inline void *get_task_storage(void *map)
{
	return bpf_task_storage_get(map, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

/* Returns the next id from counter, 1 to 2^31 - 1. Higher ids are for user space, for existing processes. */
static __always_inline __u32 next_id(__u64 *counter)
{
	return __sync_fetch_and_add(counter, 1) % 0x7fffffff + 1;
}
