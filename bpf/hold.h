/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Requests that a thread of a launched command be held at a library load. See docs/internals/hold.md. */
#pragma once

#include "process.h"

#define MAX_HELD_NAME_PREFIXES 8
#define MAX_HOLD_SPIN_NS 5000000 /* for each process */
#define MAX_LOOP_COUNT (1 << 23) /* the limit of bpf_loop */

/* A file name matches if its first 16 bytes, ANDed with mask, equal value. An unused entry has a zero mask.
 */
struct name_prefix {
	__u64 value[2];
	__u64 mask[2];
};

/* Empty unless the targets were launched by the tracer. */
volatile struct name_prefix held_name_prefixes[MAX_HELD_NAME_PREFIXES];

/* Only the helper process reads it, so that a suspended or busy tracer does not delay a request. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 17);
} hold_requests SEC(".maps");

static __always_inline bool is_command_launched(void)
{
	return held_name_prefixes[0].mask[0];
}

/* Returns true if the file name, which is 16 bytes long and aligned, starts with one of held_name_prefixes.
 */
static __always_inline bool is_held_name(const __u64 *name)
{
	for (int i = 0; i < MAX_HELD_NAME_PREFIXES && held_name_prefixes[i].mask[0]; i++) {
		const volatile struct name_prefix *prefix = &held_name_prefixes[i];

		if (!(((name[0] & prefix->mask[0]) ^ prefix->value[0]) |
		      ((name[1] & prefix->mask[1]) ^ prefix->value[1])))
			return true;
	}
	return false;
}

struct hold_spin {
	__u64 deadline;
	unsigned long thread_flags; /* before the request */
};

static __always_inline unsigned long read_thread_flags(void)
{
	return *(volatile unsigned long *)&bpf_get_current_task_btf()->thread_info.flags;
}

/* bpf_loop callback that stops at the deadline, or when the thread must stop or yield its CPU. */
static long check_hold_spin(__u32 iteration, struct hold_spin *spin)
{
	return read_thread_flags() != spin->thread_flags || bpf_ktime_get_boot_ns() > spin->deadline;
}

/*
 * Spins until the flags of the current thread differ from thread_flags, as they do once the helper has
 * interrupted it, or any task is to preempt it. A small library could otherwise be loaded and called before
 * an idle CPU has woken the helper.
 */
static __always_inline void wait_for_helper(struct process *process, unsigned long thread_flags)
{
	__u64 start_time = bpf_ktime_get_boot_ns();
	struct hold_spin spin = {start_time + MAX_HOLD_SPIN_NS - process->hold_spin_ns, thread_flags};

	if (process->hold_spin_ns >= MAX_HOLD_SPIN_NS)
		return;
	bpf_loop(MAX_LOOP_COUNT, check_hold_spin, &spin, 0);
	process->hold_spin_ns += bpf_ktime_get_boot_ns() - start_time;
}

/*
 * Returns the number of the system call with which a thread last entered the kernel, or -1 for an interrupt
 * or an exception. arguments[0] is the address of its saved registers. User space runs this program directly,
 * since /proc/TID/syscall has no number for a running thread.
 */
SEC("raw_tp")
int read_last_syscall(__u64 *arguments)
{
	const struct pt_regs *registers = (void *)arguments[0];
	__u64 syscall_number;

	bpf_probe_read_kernel(&syscall_number, sizeof(syscall_number), &registers->orig_ax);
	return syscall_number;
}
