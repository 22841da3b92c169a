// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Lists a process's threads, and reads those that are not running. User space runs these programs on demand,
 * and none is attached to a hook. They use the maps of tracer.bpf.c, and are a separate object because their
 * Python walker reads through page_cache.h.
 */

#include "page_cache.h"
#include "snapshot.h"

#define PF_EXITING 0x4

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct thread_status {
	struct thread_identity identity;
	__u64 task;	    /* the address of the task_struct, which may be freed at any time */
	__u64 user_regs;    /* the address of its pt_regs */
	__u64 switch_count; /* the number of times that it has left a CPU */
	__u32 state;	    /* the scheduler's; zero if running or runnable */
	__u32 cpu;
	bool is_running;
	bool has_exited;
};

/* The input and output of read_thread and walk_python_stack. User space serializes their runs. */
struct thread_context {
	struct thread_status status;
	__u32 pid;

	/* Set by read_thread. The registers are valid only if the thread is not running. */
	struct process process;
	bool has_python;
	bool may_follow_breakpoint; /* the thread entered the kernel by an interrupt or a trap */
	struct registers registers;
	__u64 ip;
	__u64 stack_size;
	__u64 thread_pointer;
	__u64 start_time;

	/* Set by walk_python_stack. */
	__u64 python;
};

/* bpf2go would not name the nested types of a variable that has the type thread_context itself. */
struct {
	struct thread_context context;
} thread_request;

static struct python_scratch walk_scratch;
static struct python_runtime walk_runtime;

/*
 * Updates status from its task. A thread has not run between two updates if neither found it running, and its
 * switch count is unchanged. That requires on_cpu to be read before the counts.
 */
static __always_inline void update_status(struct thread_status *status)
{
	struct task_struct *task = (void *)status->task;

	status->is_running = BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu);
	status->switch_count = BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
	status->state = BPF_CORE_READ(task, __state);
	status->cpu = BPF_CORE_READ(task, thread_info.cpu);
	status->has_exited = BPF_CORE_READ(task, flags) & PF_EXITING ||
			     (__u32)BPF_CORE_READ(task, start_time) != status->identity.start_time;
}

/* Writes a struct thread_status for each thread that has user-space code. */
SEC("iter/task")
int list_threads(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct thread_status status;

	if (!task)
		return 0;

	struct pt_regs *regs = (void *)bpf_task_pt_regs(task);

	if (!regs->sp) /* a worker that the kernel created, as for io_uring */
		return 0;
	__builtin_memset(&status, 0, sizeof(status));
	status.identity.tid = get_namespace_tid(task);
	status.identity.start_time = task->start_time;
	BPF_CORE_READ_INTO(&status.identity.name, task, comm);
	status.task = (__u64)task;
	status.user_regs = (__u64)regs;
	update_status(&status);
	if (!status.has_exited)
		bpf_seq_write(context->meta->seq, &status, sizeof(status));
	return 0;
}

/* Updates the context's status, and then reads the thread's saved user-space registers. */
SEC("raw_tp")
int read_thread(void *arguments)
{
	struct thread_context *context = &thread_request.context;
	struct task_struct *task = (void *)context->status.task;
	const struct process *process = bpf_map_lookup_elem(&processes, &context->pid);
	struct pt_regs regs;

	update_status(&context->status);
	if (!process || bpf_probe_read_kernel(&regs, sizeof(regs), (void *)context->status.user_regs)) {
		context->status.has_exited = true;
		return 0;
	}

	const struct runtimes *loaded_runtimes = find_runtimes(process->id);
	__u64 stepped_ip = find_stepped_ip(task, regs.ip);

	context->process = *process;
	context->has_python = loaded_runtimes && loaded_runtimes->python.address;
	context->may_follow_breakpoint = !stepped_ip && (__s64)regs.orig_ax < 0;
	save_registers(&context->registers, &regs);
	context->ip = stepped_ip ?: regs.ip;
	context->thread_pointer = BPF_CORE_READ(task, thread.fsbase);
	context->start_time = BPF_CORE_READ(task, start_time);
	context->stack_size =
		compute_stack_size(regs.sp, BPF_CORE_READ(task, mm, start_stack), context->thread_pointer);
	return 0;
}

/*
 * Updates the context's status, and walks the thread's Python stack in page_cache unless the thread has run
 * since read_thread. Pages that were copied while it ran would corrupt the walker's caches.
 */
SEC("raw_tp")
int walk_python_stack(void *arguments)
{
	struct thread_context *context = &thread_request.context;
	const struct runtimes *loaded_runtimes = find_runtimes(context->process.id);
	__u64 switch_count = context->status.switch_count;

	/* The generation is read first: it is valid only while the thread keeps its code objects alive. */
	if (loaded_runtimes)
		walk_runtime = loaded_runtimes->python;
	update_status(&context->status);
	context->status.has_exited |= !loaded_runtimes;
	if (context->status.has_exited || context->status.is_running ||
	    context->status.switch_count != switch_count)
		return 0;
	page_cache.thread_pointer = context->thread_pointer;
	page_cache.thread_start_time = context->start_time;
	context->python = python_identify_stack(&walk_runtime, &walk_scratch, context->process.id,
						context->registers.value[REGISTER_SP]);
	return 0;
}
