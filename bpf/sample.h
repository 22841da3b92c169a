/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Samples of the running thread, taken in an interrupt. Only threads of targets are sampled. */
#pragma once

#include "snapshot.h"

#define BREAKPOINT_OPCODE 0xcc

const volatile bool sample_rocm_only;

struct sample_scratch {
	struct snapshot snapshot;
	struct stack_bytes bytes;
	struct python_scratch python;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct sample_scratch);
} cpu_scratch SEC(".maps");

/*
 * Stores ip in snapshot, corrected for a sample that interrupts a uprobe. ip is then just past the
 * breakpoint, or in the out-of-line copy of the instruction that the kernel single-steps.
 */
static __always_inline void correct_sample_ip(struct snapshot *snapshot, struct task_struct *task, __u64 ip)
{
	__u64 stepped_ip = find_stepped_ip(task, ip);
	__u8 previous_byte;

	snapshot->ip = stepped_ip ?: ip;
	snapshot->after_breakpoint = !stepped_ip && !bpf_probe_read_user(&previous_byte, 1, (void *)ip - 1) &&
				     previous_byte == BREAKPOINT_OPCODE;
}

/*
 * Sends a record of kind with the stacks of the current thread, if it is in a target. Returns the id of the
 * snapshot, or zero if none was sent.
 */
static __always_inline __u32 send_sample(enum record_kind kind)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u32 scratch_key = 0;
	struct sample_scratch *scratch = bpf_map_lookup_elem(&cpu_scratch, &scratch_key);

	if (!task->mm || !scratch)
		return 0;

	__u32 pid = get_namespace_pid(task);
	const struct process *process = bpf_map_lookup_elem(&processes, &pid);

	if (!process)
		return 0;

	__u32 id = process->id;
	const struct runtimes *loaded_runtimes = find_runtimes(id);

	if (sample_rocm_only && !(loaded_runtimes && loaded_runtimes->rocm))
		return 0;

	/* The user-space registers, even if the sample interrupted the kernel. */
	struct pt_regs *regs = (void *)bpf_task_pt_regs(task);
	struct snapshot *snapshot = &scratch->snapshot;

	snapshot->header = (struct record_header){kind, id};
	snapshot->generation = process->generation;
	save_registers(&snapshot->registers, regs);
	correct_sample_ip(snapshot, task, regs->ip);
	identify_thread(&snapshot->thread);
	snapshot->python = loaded_runtimes ? python_identify_stack(&loaded_runtimes->python, &scratch->python,
								   id, regs->sp)
					   : 0;

	/* Samples may fill half of the ring buffer, and request a wakeup only above a quarter. */
	bool needs_wakeup = bpf_ringbuf_query(&snapshots, BPF_RB_AVAIL_DATA) > SNAPSHOTS_SIZE / 4;

	if (send_snapshot(snapshot, &scratch->bytes, SNAPSHOTS_SIZE / 2,
			  needs_wakeup ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
		return snapshot->id;
	if (kind == RECORD_SAMPLE)
		COUNT_LOST(samples, 1);
	return 0;
}

/* Takes a CPU sample. The perf event fires on every CPU. */
SEC("perf_event")
int handle_sample(void *context)
{
	if (phase == PHASE_TRACING)
		send_sample(RECORD_SAMPLE);
	return 0;
}

/*
 * Takes a wall-clock sample if the current task's address is arguments[0], and returns the result of
 * send_sample. It is never attached: user space runs it on the task's CPU, in an inter-processor interrupt.
 */
SEC("raw_tp")
int sample_running_thread(__u64 *arguments)
{
	return bpf_get_current_task() == arguments[0] ? send_sample(RECORD_WALL_SAMPLE) : 0;
}
