/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
// Publishes each CPU's cycle counters in a memory-mapped array, which user space reads without a system call.
//
// A counter can be read only on its own CPU, so a read(2) from another CPU would send an IPI and wait for it.
// Instead, a CPU-clock perf event runs this program on each CPU.

#include "kernel.h"

struct bpf_perf_event_value {
	__u64 counter;
	__u64 enabled;
	__u64 running;
};

struct cycles {
	__u64 time; // CLOCK_BOOTTIME nanoseconds; zero while the other fields are being written
	__u64 tsc;
	__u64 aperf;
	__u64 mperf;
};

struct counter_by_cpu {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} tsc SEC(".maps"), aperf SEC(".maps"), mperf SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1); // the loader sets the number of CPUs
	__type(key, __u32);
	__type(value, struct cycles);
} cpu_cycles SEC(".maps");

static __always_inline long read_counter(struct counter_by_cpu *counter, struct bpf_perf_event_value *value)
{
	return bpf_perf_event_read_value(counter, BPF_F_CURRENT_CPU, value, sizeof(*value));
}

SEC("perf_event")
int publish_cycles(void *ctx)
{
	__u32 cpu = bpf_get_smp_processor_id();
	volatile struct cycles *published_cycles = bpf_map_lookup_elem(&cpu_cycles, &cpu);
	struct bpf_perf_event_value tsc_value, aperf_value, mperf_value;
	__u64 now = bpf_ktime_get_boot_ns();

	if (!published_cycles || read_counter(&tsc, &tsc_value) || read_counter(&aperf, &aperf_value) ||
	    read_counter(&mperf, &mperf_value))
		return 0;

	// x86 does not reorder stores, so a reader that sees the same time before and after has a consistent
	// snapshot.
	published_cycles->time = 0;
	published_cycles->tsc = tsc_value.counter;
	published_cycles->aperf = aperf_value.counter;
	published_cycles->mperf = mperf_value.counter;
	published_cycles->time = now;
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
