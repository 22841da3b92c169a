/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The state of each traced thread: its stack of open calls, and its scratch storage. */
#pragma once

#include "site.h"

/* The state of a thread at an entry site. */
struct entry {
	__u64 sp; /* at the function's first instruction */
	__u64 return_address;
	__u64 ip;
	__u64 cookie;
	bool is_internal;    /* return_address is in the function's own library */
	bool is_behind_stub; /* the site is in the implementation, not in the export */
};

struct open_call {
	struct entry entry;	  /* its sp is 0 if no call is open */
	enum site_flags flags;	  /* of the entry site */
	__u8 records_until_query; /* how many records may be sent before the next bpf_ringbuf_query */
	__u64 output;		  /* the value of the entry site's output operand */
	struct call_record record;
};

struct thread {
	__u32 pid;
	struct thread_identity identity;
	struct cached_process process;
	__u32 eventless_launch_count;
	/*
	 * The call stack, outermost first. It needs one frame for each library, because a call from a
	 * library to one of its own exports is part of the calling function.
	 */
	struct open_call calls[LIBRARY_COUNT];

	/* Local variables of the running program, for which the BPF stack is too small. */
	struct registers registers;
	struct entry entry;
	__u64 collective_start;
};

/* Keyed by the thread id in the initial PID namespace. User space reads it to list the open calls. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, struct thread);
} threads SEC(".maps");

/* It is per thread and not per CPU, because a uprobe program can be preempted. */
struct thread_scratch {
	struct stack_walk walk;
	struct mapping_cache mappings;
	struct agent_cache agents;
	__u64 direct_caller; /* see is_wrapped_entry */
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread_scratch);
} thread_scratch SEC(".maps");

/* Returns the current thread's scratch storage, with no cached state of a process other than process. */
static __always_inline struct thread_scratch *get_thread_scratch(const struct process *process)
{
	struct thread_scratch *scratch = get_task_storage(&thread_scratch);

	if (scratch && scratch->mappings.process != process->id) {
		scratch->mappings = (struct mapping_cache){.process = process->id};
		scratch->agents = (struct agent_cache){};
		scratch->direct_caller = 0;
	}
	return scratch;
}

/* Returns the mapping cache of scratch, or NULL if scratch is NULL. */
static __always_inline struct mapping_cache *get_mapping_cache(struct thread_scratch *scratch)
{
	if (!scratch)
		return NULL;
	barrier_var(scratch); /* or the compiler adds to the pointer before the null check */
	return &scratch->mappings;
}

/*
 * The last sixteenth of the ring is reserved for frequency records, so that a burst of calls does not drop
 * them. A thread queries the ring's level only every few records, so hundreds of threads together can still
 * fill it.
 */
#define CALLS_RING_LIMIT (EVENTS_SIZE / 16 * 15)
#define RECORDS_PER_QUERY 8

/* Sends the record of call, or counts it as lost, and marks call as closed. */
static __always_inline void send_call(struct open_call *call)
{
	struct call_record *record = &call->record;

	if (!call->records_until_query && bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) <= CALLS_RING_LIMIT)
		call->records_until_query = RECORDS_PER_QUERY;
	record->loss_count = lost.calls;
	record->range_loss_count = lost.calls_by_kind[CALL_RANGE];
	if (call->records_until_query && send_event(record, get_record_size(record))) {
		call->records_until_query--;
	} else {
		count_lost_call(record->start, record->call_kind,
				record->is_counted_copy && record->end && !record->status &&
					record->copy.batch_role != BATCH_ROLE_CALL,
				record->copy.bytes);
	}
	call->entry.sp = 0;
}

/* The same as send_call, but verified only once. It is for rare paths. */
__noinline int send_call_out_of_line(struct open_call *call)
{
	if (call)
		send_call(call);
	return 0;
}

/* Sends, with no end time, each open call of thread whose library is at least first_library, innermost first.
 */
static __always_inline void close_calls(struct thread *thread, int first_library)
{
#pragma unroll
	for (int i = LIBRARY_COUNT - 1; i >= 0; i--)
		if (i >= first_library && thread->calls[i].entry.sp)
			send_call_out_of_line(&thread->calls[i]);
}

/* Closes the open calls of the thread whose key in the map threads is key, and deletes its state. */
static __always_inline void delete_thread(__u32 key)
{
	struct thread *thread = bpf_map_lookup_elem(&threads, &key);

	if (!thread || phase == PHASE_STOPPED)
		return;
	close_calls(thread, 0);
	bpf_map_delete_elem(&threads, &key);
}

/* Returns the state of the current thread, which it creates if needed, or NULL if it is not in a target.
 */
static __always_inline struct thread *get_current_thread(void)
{
	static const struct thread empty_thread;
	__u32 key = bpf_get_current_task_btf()->pid;
	struct thread *thread = bpf_map_lookup_elem(&threads, &key);

	if (thread)
		return thread;

	__u32 pid = get_namespace_pid(bpf_get_current_task_btf());

	if (!bpf_map_lookup_elem(&processes, &pid))
		return NULL;
	bpf_map_update_elem(&threads, &key, &empty_thread, BPF_NOEXIST);
	thread = bpf_map_lookup_elem(&threads, &key);
	if (!thread) {
		count_lost_call(bpf_ktime_get_boot_ns(), CALL_OTHER, false, 0);
		return NULL;
	}
	thread->pid = pid;
	identify_thread(&thread->identity);
	return thread;
}
