/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The set of traced processes, and the ids of processes and threads. */
#pragma once

#include "python.h"

#define MAX_PID_NAMESPACE_LEVELS 32
#define MAX_HIP_LIBRARIES 4

const volatile __u32 tracer_pid_namespace; /* its inode number */

struct process {
	__u32 id;	    /* changes at every fork and exec */
	__u32 generation;   /* changes when a library is mapped, which may reuse code addresses */
	__u32 hold_spin_ns; /* the total time that its threads have spent in wait_for_helper */
};

/* Keyed by the PID in the tracer's namespace. A process is a target if and only if it is here. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 32768);
	__type(key, __u32);
	__type(value, struct process);
} processes SEC(".maps");

struct address_range {
	__u64 start;
	__u64 size;
};

/* The runtimes that user space detected among a process's libraries. */
struct runtimes {
	bool rocm;
	bool lacks_submission_exits; /* the sites with SITE_SUBMISSION have no exit probes */
	struct address_range hip[MAX_HIP_LIBRARIES];
	struct python_runtime python;
};

/* Keyed by process id, so that an exec never inherits a stale entry. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, __u32);
	__type(value, struct runtimes);
} runtimes SEC(".maps");

static __always_inline struct runtimes *find_runtimes(__u32 process)
{
	return bpf_map_lookup_elem(&runtimes, &process);
}

/* Incremented by BPF and by user space after an update of a running process's entry in the maps above. */
volatile __u32 kernel_update_seq, user_update_seq;

/* A thread's cached copy of those entries, which saves two map lookups per call. */
struct cached_process {
	struct process value;
	__u32 update_seq;
	bool has_python;
	bool lacks_submission_exits;
};

/* Reloads cached if it is stale. Returns true if process pid is still a target. */
static __always_inline bool refresh_cached_process(struct cached_process *cached, __u32 pid)
{
	__u32 update_seq = kernel_update_seq + user_update_seq;

	if (cached->value.id && cached->update_seq == update_seq)
		return true;

	const struct process *process = bpf_map_lookup_elem(&processes, &pid);

	if (!process)
		return false;

	const struct runtimes *loaded_runtimes = find_runtimes(process->id);

	*cached = (struct cached_process){*process, update_seq,
					  loaded_runtimes && loaded_runtimes->python.address,
					  loaded_runtimes && loaded_runtimes->lacks_submission_exits};
	return true;
}

struct thread_identity {
	__u32 tid;
	__u32 start_time; /* its low bits; distinguishes threads that reuse a TID */
	char name[TASK_COMM_LEN];
};

/* Returns the id, in the tracer's PID namespace, of the struct pid at address, or 0 if it has none. */
__noinline __u32 get_namespace_id(__u64 address)
{
	struct pid *pid = (void *)address;
	__u32 max_level = BPF_CORE_READ(pid, level);

	for (__u32 level = 0; level <= max_level && level < MAX_PID_NAMESPACE_LEVELS; level++) {
		/* Prevents clang from folding both bounds into one that Linux 6.1 cannot verify. */
		barrier_var(level);

		struct upid *upid = (void *)pid->numbers + level * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(upid, ns, ns.inum) == tracer_pid_namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __always_inline __u32 get_namespace_pid(struct task_struct *task)
{
	return get_namespace_id((__u64)BPF_CORE_READ(task, group_leader, thread_pid));
}

/* Returns the id of task in its own PID namespace. */
static __always_inline __u32 get_inner_pid(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *upid =
		(void *)pid->numbers + BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);

	return BPF_CORE_READ(upid, nr);
}

static __always_inline __u32 get_namespace_tid(struct task_struct *task)
{
	return get_namespace_id((__u64)BPF_CORE_READ(task, thread_pid));
}

/*
 * Increments the Python generation when a code object is freed. Its address may be reused, which invalidates
 * the stack hashes that python.h cached by address.
 */
__noinline int invalidate_python_hashes(void)
{
	__u32 pid = get_namespace_pid(bpf_get_current_task_btf());
	struct process *process = bpf_map_lookup_elem(&processes, &pid);
	struct runtimes *loaded_runtimes = process ? find_runtimes(process->id) : NULL;

	if (loaded_runtimes && loaded_runtimes->python.generation)
		__sync_fetch_and_add(&loaded_runtimes->python.generation, 1);
	return 0;
}

static __always_inline void identify_thread(struct thread_identity *thread)
{
	struct task_struct *task = bpf_get_current_task_btf();

	thread->tid = get_namespace_tid(task);
	thread->start_time = task->start_time;
	bpf_get_current_comm(thread->name, sizeof(thread->name));
}
