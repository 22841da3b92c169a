// Identifies Python stacks from a uprobe and from a sampler, and reports each hash after the records that
// define it.
#include "python.h"

struct python_runtime runtime;
__u32 process;

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct python_scratch);
} thread_scratch SEC(".maps");

static __always_inline int submit_stack_hash(__u64 id, __u64 sp)
{
	struct python_scratch *scratch = bpf_task_storage_get(&thread_scratch, bpf_get_current_task_btf(), 0,
							      BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!scratch)
		return 0;
	__u64 start_ns = bpf_ktime_get_ns();
	/* sp substitutes for the native stack's id. */
	__u64 hash = python_begin_stack(&runtime, scratch, process, sp)
			     ? python_finish_stack(&runtime, scratch, sp)
			     : 0;
	__u64 hit_record[] = {-1, id, hash, bpf_ktime_get_ns() - start_ns};
	bpf_ringbuf_output(&snapshots, hit_record, sizeof(hit_record), BPF_RB_NO_WAKEUP);
	return 0;
}

SEC("uprobe")
int handle_call(struct pt_regs *registers)
{
	return submit_stack_hash(registers->di, registers->sp);
}

/* Reports the probed function's argument, and the thread-local variable instead of a hash. */
SEC("uprobe")
int handle_tls_check(struct pt_regs *registers)
{
	__u64 value = python_read_tls(&runtime.thread_state, bpf_get_current_task_btf()->thread.fsbase);
	__u64 hit_record[] = {-1, registers->di, value, 0};
	bpf_ringbuf_output(&snapshots, hit_record, sizeof(hit_record), BPF_RB_NO_WAKEUP);
	return 0;
}

SEC("perf_event")
int handle_sample(void *context)
{
	return submit_stack_hash(0, 0);
}

SEC("uprobe")
int handle_code_free(void *context)
{
	__sync_fetch_and_add(&runtime.generation, 1);
	return 0;
}

char _license[] SEC("license") = "GPL";
