/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Identifies a native stack without unwinding it.
 *
 * The unwinder is deterministic: the values that it has read determine which slot it reads next. The stacks
 * of one uprobe therefore form a trie whose edges are those values. A node holds a sequence of slots and
 * their expected values. On a mismatch, the slot's index and actual value form the key of another node. A
 * stack matches only after every value that unwinding would read has been compared. Otherwise BPF sends a
 * snapshot to user space, which unwinds it and inserts the missing nodes.
 */
#pragma once

#include "snapshot.h"

#define NODE_SLOTS 64
#define MAX_NODES_PER_STACK 256

/* The registers and one window of stack memory, addressed uniformly as 8-byte slots. */
struct stack_view {
	struct registers registers;
	struct stack_bytes window;
};

struct stack_node {
	__u32 id;
	__u32 stack;	     /* the id of the stack that ends at this node, or 0 if more slots follow */
	__u32 window_offset; /* from SP */
	__u16 window_size;
	__u16 count;
	__u64 stack_addresses; /* a mask of the values that are relative to SP, so that threads share nodes */
	__u16 slots[NODE_SLOTS];
	__u64 values[NODE_SLOTS];
};

/* The nodes of the trie. An eviction only causes a miss. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 20480);
	__type(key, struct stack_key);
	__type(value, struct stack_node);
} stack_nodes SEC(".maps");

struct stack_walk {
	struct stack_view view;
	struct snapshot miss; /* miss_key and matched_count advance with the walk */
	__u32 window_offset;
	__u32 window_size;
	__u32 initial_read_size; /* the size of the last window at offset 0 on this thread */
	__u32 stack;
};

#define VIEW_SLOTS (sizeof(struct stack_view) / 8)
#define FIRST_WINDOW_SLOT (offsetof(struct stack_view, window.words) / 8)

/*
 * Reads each slot of node into view from the stack memory at window_address. An unreadable slot is zero, and
 * matches nothing.
 */
__noinline int load_slots(struct stack_view *view, const struct stack_node *node, __u64 window_address)
{
	for (__u32 i = 0; view && node && i < NODE_SLOTS && i < node->count; i++) {
		__u64 slot = node->slots[i];

		barrier_var(slot);
		if (slot >= VIEW_SLOTS)
			break;
		if (slot >= FIRST_WINDOW_SLOT)
			bpf_probe_read_user((__u64 *)view + slot, 8,
					    (__u64 *)window_address + slot - FIRST_WINDOW_SLOT);
	}
	return 0;
}

/*
 * Starts walk by prefetching size bytes from sp. Reading a few KiB costs little more than reading one word,
 * so a single read serves the whole probe.
 */
static __always_inline void begin_walk(struct stack_walk *walk, __u64 sp, __u64 size)
{
	walk->window_offset = 0;
	walk->window_size = 0;
	barrier_var(size);
	if (!size || size > WINDOW_SIZE)
		return;
	if (bpf_probe_read_user(walk->view.window.words, size, (void *)sp))
		walk->initial_read_size = 0;
	else
		walk->window_size = size;
}

/* Returns the number of bytes to prefetch from sp: the size of the thread's previous first window. */
static __always_inline __u64 get_initial_read_size(const struct stack_walk *walk, __u64 sp)
{
	__u64 size = get_stack_size(sp);

	return MIN(size, walk->initial_read_size);
}

/* Returns the word at address, which is above sp. walk must be NULL or still hold its prefetched window. */
static __always_inline __u64 read_stack_word(const struct stack_walk *walk, __u64 sp, __u64 address)
{
	__u64 index = (address - sp) / 8;

	barrier_var(index);
	if (walk && index < WINDOW_SIZE / 8 && index < walk->window_size / 8)
		return walk->view.window.words[index];
	return read_memory(address, false);
}

static __always_inline void load_window(struct stack_walk *walk, const struct stack_node *node)
{
	__u64 address = walk->view.registers.value[REGISTER_SP] + node->window_offset;
	__u64 size = node->window_size;

	if (size > WINDOW_SIZE || (node->window_offset == walk->window_offset && size <= walk->window_size))
		return;
	walk->window_offset = node->window_offset;
	walk->window_size = size;
	if (!node->window_offset)
		walk->initial_read_size = size;
	/* The read fails if node describes a deeper stack than this one, or a frame has an unfaulted page. */
	if (bpf_probe_read_user(walk->view.window.words, size, (void *)address)) {
		walk->window_size = 0;
		load_slots(&walk->view, node, address);
	}
}

/* Compares the slots of node, and stores the next key in walk. Returns true if all slots matched. */
static __always_inline bool match_node(struct stack_walk *walk, const struct stack_node *node)
{
	__u64 sp = walk->view.registers.value[REGISTER_SP];
	__u64 relative_mask = node->stack_addresses;
	__u64 count = node->count, i;

	load_window(walk, node);
	if (count > NODE_SLOTS)
		return false;
	for (i = 0; i < count; i++, relative_mask >>= 1) {
		__u64 slot = node->slots[i], sp_mask = -(relative_mask & 1);

		barrier_var(sp_mask); /* or the compiler branches on it */
		if (unlikely(slot >= VIEW_SLOTS))
			break;

		__u64 value = ((__u64 *)&walk->view)[slot] - (sp & sp_mask);

		if (unlikely(value != node->values[i])) {
			walk->miss.miss_key = (struct stack_key){node->id, i, value};
			walk->miss.matched_count += i + 1;
			return false;
		}
	}
	walk->miss.miss_key = (struct stack_key){node->id, i};
	walk->miss.matched_count += i;
	return true;
}

/* Advances walk by one node, and returns true if it has ended. */
static __always_inline bool visit_node(struct stack_walk *walk)
{
	/* Linux 6.1 rejects a map key inside a function's argument. */
	struct stack_key key = walk->miss.miss_key;
	struct stack_node *node = bpf_map_lookup_elem(&stack_nodes, &key);

	if (!node)
		return true;

	/* The LRU map may reuse an evicted node's memory during the read, which changes its id. */
	__u32 id = *(volatile __u32 *)&node->id;
	__u32 stack = match_node(walk, node) ? node->stack : 0;

	barrier();
	if (id != *(volatile __u32 *)&node->id) {
		walk->miss.miss_key = (struct stack_key){};
		return true;
	}
	walk->stack = stack;
	return stack != 0;
}

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct python_scratch);
} python_scratch SEC(".maps");

/* The walks of one call. python.scratch is NULL if the thread has no Python frames. */
struct call_walks {
	struct stack_walk *native;
	struct python_walk python;
};

static long advance_walks(__u32 index, struct call_walks *walks)
{
	struct stack_walk *walk = walks->native;
	bool has_ended = visit_node(walk);

	if (python_needs_native_window(&walks->python))
		python_hash_native_window(
			walks->python.runtime, walks->python.scratch, (const void *)walk->view.window.words,
			walk->view.registers.value[REGISTER_SP] + walk->window_offset, walk->window_size);
	return has_ended;
}

struct stack_reference {
	__u32 stack;	/* the id in the trie, or 0 on a miss */
	__u32 snapshot; /* the id of the snapshot sent on a miss, or 0 if the ring buffer was full */
	__u64 python;	/* the hash of the Python frames, if there are any */
};

/* Returns the Python walk of the current thread, which is in process and has the stack pointer sp. */
static __always_inline struct python_walk begin_python_walk(const struct cached_process *process, __u64 sp)
{
	const struct runtimes *runtimes = process->has_python ? find_runtimes(process->value.id) : NULL;
	struct python_scratch *scratch = runtimes ? get_task_storage(&python_scratch) : NULL;

	if (!scratch || !python_begin_stack(&runtimes->python, scratch, process->value.id, sp))
		return (struct python_walk){};
	return (struct python_walk){&runtimes->python, scratch};
}

/*
 * Sets reference to the native and Python stacks of the call at ip. It looks up the native stack in the trie,
 * and sends a snapshot on a miss. The caller must have called begin_walk and saved the registers in
 * walk->view.
 */
static __always_inline void identify_stacks(struct stack_walk *walk, const struct cached_process *process,
					    __u64 ip, struct stack_reference *reference)
{
	struct call_walks walks = {walk, begin_python_walk(process, walk->view.registers.value[REGISTER_SP])};
	struct snapshot *miss = &walk->miss;

	miss->generation = process->value.generation;
	miss->miss_key = (struct stack_key){0, miss->generation, ip};
	miss->matched_count = 0;
	walk->stack = 0;
	bpf_loop(MAX_NODES_PER_STACK, advance_walks, &walks, 0);
	reference->stack = walk->stack;
	if (!reference->stack) {
		miss->header = (struct record_header){RECORD_SNAPSHOT, process->value.id};
		miss->ip = ip;
		miss->registers = walk->view.registers;
		/* The last eighth of the ring buffer is reserved for snapshot records and Python records. */
		if (send_snapshot(miss, &walk->view.window, SNAPSHOTS_SIZE / 8 * 7, BPF_RB_FORCE_WAKEUP))
			reference->snapshot = miss->id;
	}
	if (walks.python.scratch)
		reference->python =
			python_finish_stack(walks.python.runtime, walks.python.scratch, walk->stack);
}
