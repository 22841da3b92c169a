/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sends a thread's registers and stack memory to the user-space unwinder. */
#pragma once

#include "operand.h"
#include "process.h"

#define MAX_SNAPSHOT_SIZE (512 << 10)

__u64 snapshot_id_counter;

struct stack_bytes {
	struct record_header header;
	__u32 snapshot;
	__u32 offset;		      /* from SP */
	__u64 words[WINDOW_SIZE / 8]; /* at most a page is sent */
};

/* The key of a node in the stack trie; see stack.h. */
struct stack_key {
	__u32 parent; /* a node's id; 0 for a root */
	__u32 index;  /* the parent's mismatched slot, else its slot count; for a root, the generation */
	__u64 value;  /* the actual value of that slot; for a root, the IP */
};

/* The record that completes a snapshot. It is sent after the snapshot's stack_bytes records. */
struct snapshot {
	struct record_header header;
	__u32 id;
	__u32 generation;
	__u64 time;
	__u64 ip;
	struct registers registers;
	bool truncated; /* the ring buffer had no space for the whole stack */

	/* Set for a call. */
	__u32 matched_count; /* the number of unwinder inputs that were compared to reach miss_key */
	struct stack_key miss_key;

	/* Set for a sample. */
	bool after_breakpoint;
	struct thread_identity thread;
	__u64 python;
};

/*
 * Returns the number of bytes from sp to the top of the stack. The main thread's stack ends at start_stack,
 * and another thread's at its thread pointer. Any other stack, such as a fiber's, is limited to
 * MAX_SNAPSHOT_SIZE.
 */
static __always_inline __u64 compute_stack_size(__u64 sp, __u64 start_stack, __u64 thread_pointer)
{
	__u64 to_main_top = start_stack + 8 - sp;
	__u64 to_thread_top = thread_pointer - sp;

	return MIN(MIN(to_main_top, to_thread_top), MAX_SNAPSHOT_SIZE);
}

/* Returns the result of compute_stack_size for the current thread. */
static __always_inline __u64 get_stack_size(__u64 sp)
{
	struct task_struct *task = bpf_get_current_task_btf();

	return compute_stack_size(sp, task->mm->start_stack, task->thread.fsbase);
}

/*
 * If ip is before or after the out-of-line copy of an instruction that a uprobe makes task single-step,
 * returns the corresponding address in the original code. Otherwise it returns zero.
 */
static __always_inline __u64 find_stepped_ip(struct task_struct *task, __u64 ip)
{
	const __u64 max_instruction_length = 15;
	struct uprobe_task *uprobe = BPF_CORE_READ(task, utask);
	__u64 xol_offset = ip - BPF_CORE_READ(uprobe, xol_vaddr);

	return uprobe && xol_offset <= max_instruction_length ? BPF_CORE_READ(uprobe, vaddr) + xol_offset : 0;
}

struct page_walk {
	struct stack_bytes *bytes;
	__u64 sp;
	__u64 next_address;
	__u64 end_address;
	__u64 ring_limit;
};

static long send_stack_page(__u32 index, struct page_walk *walk)
{
	struct stack_bytes *bytes = walk->bytes;
	__u64 address = walk->next_address;
	__u64 size = PAGE_SIZE - address % PAGE_SIZE;

	if (size > walk->end_address - address)
		size = walk->end_address - address;
	barrier_var(size);
	if (!size || size > PAGE_SIZE)
		return 1;

	/* A page within a large frame may never have been faulted in. */
	if (!bpf_probe_read_user(bytes->words, size, (void *)address)) {
		bytes->offset = address - walk->sp;
		if (bpf_ringbuf_query(&snapshots, BPF_RB_AVAIL_DATA) > walk->ring_limit ||
		    bpf_ringbuf_output(&snapshots, bytes, offsetof(struct stack_bytes, words) + size,
				       BPF_RB_NO_WAKEUP))
			return 1;
	}
	walk->next_address += size;
	return 0;
}

/*
 * Sends the stack's pages while the ring buffer holds at most ring_limit bytes, and then snapshot, with
 * wakeup_flags. bytes is a scratch buffer. Returns true if snapshot was sent.
 */
__noinline bool send_snapshot(struct snapshot *snapshot, struct stack_bytes *bytes, __u64 ring_limit,
			      __u64 wakeup_flags)
{
	if (!snapshot || !bytes)
		return false;

	__u64 sp = snapshot->registers.value[REGISTER_SP];
	struct page_walk walk = {bytes, sp, sp, sp + get_stack_size(sp), ring_limit};

	snapshot->id = next_id(&snapshot_id_counter);
	bytes->header = (struct record_header){RECORD_STACK_BYTES, snapshot->header.process};
	bytes->snapshot = snapshot->id;
	bpf_loop(MAX_SNAPSHOT_SIZE / PAGE_SIZE + 1, send_stack_page, &walk, 0);
	snapshot->truncated = walk.next_address != walk.end_address;
	/* Read the clock last, so that the watermark cannot pass a sample while its pages are sent. */
	snapshot->time = bpf_ktime_get_boot_ns();
	return !bpf_ringbuf_output(&snapshots, snapshot, sizeof(*snapshot), wakeup_flags);
}
