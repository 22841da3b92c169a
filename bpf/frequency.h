/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The cpufreq tracepoints. They fire in any task and on any CPU, so only their arguments are used. */
#pragma once

#include "maps.h"

struct frequency_record {
	struct record_header header;
	__u64 time;
	__u32 cpu;
	__u32 khz; /* requested, or the lower limit */
	__u32 max_khz;
};

static __always_inline int send_frequency_record(enum record_kind kind, __u32 cpu, __u32 khz, __u32 max_khz)
{
	struct frequency_record record;

	__builtin_memset(&record, 0, sizeof(record));
	record.header.kind = kind;
	record.time = bpf_ktime_get_boot_ns();
	record.cpu = cpu;
	record.khz = khz;
	record.max_khz = max_khz;
	/* No wakeup: it would add CPU load, which itself changes frequencies. */
	if (phase != PHASE_STOPPED && bpf_ringbuf_output(&events, &record, sizeof(record), BPF_RB_NO_WAKEUP))
		COUNT_LOST(frequencies, 1);
	return 0;
}

SEC("raw_tp/cpu_frequency")
int handle_frequency(__u64 *arguments)
{
	return send_frequency_record(RECORD_FREQUENCY, arguments[1], arguments[0], 0);
}

SEC("raw_tp/cpu_frequency_limits")
int handle_frequency_limits(__u64 *arguments)
{
	struct cpufreq_policy *policy = (void *)arguments[0];

	return send_frequency_record(RECORD_FREQUENCY_LIMITS, BPF_CORE_READ(policy, cpu),
				     BPF_CORE_READ(policy, min), BPF_CORE_READ(policy, max));
}
