/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tracks targets across fork, exec, dlopen and exit. No data about other processes is sent to user space. */
#pragma once

#include "driver.h"
#include "hold.h"
#include "thread.h"

#define SIGNAL_GROUP_EXIT 0x4
#define PF_FORKNOEXEC 0x40
#define SYS_MMAP 9
#define PROT_EXEC 0x4
#define MAP_PRIVATE 0x2
#define MAP_ANONYMOUS 0x20
#define MAP_DENYWRITE 0x800

const volatile bool is_system_wide;

/* The tracer's thread that is starting a command, or 0. Its child is a target from its first instruction. */
volatile __u32 launcher_tid;

__u64 process_id_counter;

/* Holds the traced cgroup, if there is one. */
struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} cgroup SEC(".maps");

/* The ids of the processes that have sent a RECORD_ACTIVITY. User space deletes an id to get another one. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 8192);
	__type(key, __u32);
	__type(value, bool);
} reported_activity SEC(".maps");

struct lifecycle_record {
	struct record_header header;
	__u64 time;
	__u32 pid;
	__u32 parent_pid;
	__u32 predecessor; /* the process that forked or called exec, if it is a target */
	__u32 generation;  /* after the library load, or of the parent at the fork; identifies a hold */
	__u32 inner_pid;   /* of a forked child, in its own PID namespace */
	bool shares_memory;
	bool is_hold_requested;
	struct loading_thread {
		__u64 registers; /* the kernel address of its struct pt_regs */
		__u32 tid;
		__u32 descriptor; /* of the library's file */
	} loader;
	struct address_range library; /* or the reservation that is a RECORD_ACTIVITY */
	char name[TASK_COMM_LEN];     /* of the task, or of the library's file */
};

static __always_inline int write_lifecycle_record(struct lifecycle_record *record, __u64 wakeup_flags)
{
	if (bpf_ringbuf_output(&lifecycle, record, sizeof(*record), wakeup_flags))
		COUNT_LOST(lifecycle, 1);
	return 0;
}

static __always_inline int send_lifecycle_record(struct lifecycle_record *record)
{
	record->time = bpf_ktime_get_boot_ns();
	return write_lifecycle_record(record, 0);
}

static __always_inline void wake_lifecycle_reader(void)
{
	void *empty_record = bpf_ringbuf_reserve(&lifecycle, 0, 0);

	if (empty_record)
		bpf_ringbuf_discard(empty_record, BPF_RB_FORCE_WAKEUP);
}

/* Sends record, and first a request to hold the current thread, which belongs to process. */
__noinline int send_with_hold_request(struct lifecycle_record *record, struct process *process)
{
	unsigned long thread_flags = read_thread_flags();

	if (!record || !process)
		return 0;
	/* The request precedes the lifecycle record, and so the release that user space sends in response. */
	record->time = bpf_ktime_get_boot_ns();
	record->is_hold_requested =
		!bpf_ringbuf_output(&hold_requests, record, sizeof(*record), BPF_RB_FORCE_WAKEUP);
	write_lifecycle_record(record, BPF_RB_NO_WAKEUP); /* the woken reader could end the wait early */
	wait_for_helper(process, thread_flags);
	wake_lifecycle_reader();
	return 0;
}

static __always_inline int add_target(struct lifecycle_record *record)
{
	__u32 id = next_id(&process_id_counter);
	struct process process = {id, id};

	if (bpf_map_update_elem(&processes, &record->pid, &process, BPF_ANY)) {
		COUNT_LOST(processes, 1);
		return 0;
	}
	record->header.process = id;
	bpf_get_current_comm(record->name, sizeof(record->name));
	return send_lifecycle_record(record);
}

/*
 * Sends a RECORD_ACTIVITY if the current process is a target that has not called exec since its fork, and may
 * have opened /dev/kfd. Such a process may have no uprobes yet. No tracepoint reports the open, but ROCm then
 * reserves address space and creates a thread, and this is called for both. reserved_address is zero for a
 * thread. A launched process that has the driver open is held at a reservation.
 */
__noinline int report_activity(__u64 reserved_address)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (!(BPF_CORE_READ(task, group_leader, flags) & PF_FORKNOEXEC))
		return 0;

	struct lifecycle_record record = {.header.kind = RECORD_ACTIVITY, .pid = get_namespace_pid(task)};
	struct process *process = bpf_map_lookup_elem(&processes, &record.pid);

	if (!process)
		return 0;
	record.header.process = process->id;
	if (bpf_map_lookup_elem(&reported_activity, &record.header.process))
		return 0;

	/* In system-wide tracing, every daemon of the host would incur the cost of the search. */
	enum driver_search_result driver = is_system_wide ? DRIVER_UNKNOWN : search_for_driver(task);

	if (driver == DRIVER_ABSENT)
		return 0;
	/* If the update fails, the process only sends more records. */
	bpf_map_update_elem(&reported_activity, &record.header.process, &(bool){true}, BPF_ANY);
	if (driver != DRIVER_FOUND || !reserved_address || !is_command_launched())
		return send_lifecycle_record(&record);
	record.generation = next_id(&process_id_counter);
	record.loader = (struct loading_thread){bpf_task_pt_regs(task), get_namespace_tid(task)};
	record.library.start = reserved_address;
	return send_with_hold_request(&record, process);
}

SEC("raw_tp/sched_process_fork")
int handle_fork(__u64 *arguments)
{
	struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
	struct mm_struct *child_mm = BPF_CORE_READ(child, mm);

	if (!child_mm)
		return 0;
	if (BPF_CORE_READ(child, pid) != BPF_CORE_READ(child, tgid)) {
		report_activity(0);
		return 0;
	}

	struct lifecycle_record record = {
		.header.kind = RECORD_FORK,
		.pid = get_namespace_pid(child),
		.parent_pid = get_namespace_pid(parent),
		.inner_pid = get_inner_pid(child),
		.shares_memory = child_mm == BPF_CORE_READ(parent, mm),
	};
	const struct process *parent_process = bpf_map_lookup_elem(&processes, &record.parent_pid);

	if (!record.pid)
		return 0;
	if (parent_process) {
		record.predecessor = parent_process->id;
		record.generation = parent_process->generation;
	}
	if (parent_process || is_system_wide || (launcher_tid && launcher_tid == get_namespace_tid(parent)))
		return add_target(&record);
	/* User space may have inserted this PID just after its previous process exited. */
	bpf_map_delete_elem(&processes, &record.pid);
	return 0;
}

SEC("raw_tp/sched_process_exec")
int handle_exec(__u64 *arguments)
{
	struct lifecycle_record record = {.header.kind = RECORD_EXEC,
					  .pid = get_namespace_pid((void *)arguments[0])};
	const struct process *previous_process = bpf_map_lookup_elem(&processes, &record.pid);

	delete_thread(arguments[1]);
	if (previous_process)
		record.predecessor = previous_process->id;
	if (record.pid &&
	    (previous_process || is_system_wide || bpf_current_task_under_cgroup(&cgroup, 0) == 1))
		add_target(&record);
	return 0;
}

/*
 * Sends a RECORD_UNTRACED_CALL if the exiting thread task, of a forked child, has hit a breakpoint without
 * running the uprobe program. A child inherits its parent's breakpoints but not its links, and the kernel
 * allocates utask at a thread's first hit. Older kernels free it before this tracepoint.
 */
static __always_inline void report_untraced_call(struct task_struct *task)
{
	__u32 thread_key = task->pid;

	if (!task->utask || !(task->group_leader->flags & PF_FORKNOEXEC) ||
	    bpf_map_lookup_elem(&threads, &thread_key))
		return;

	struct lifecycle_record record = {.header.kind = RECORD_UNTRACED_CALL,
					  .pid = get_namespace_pid(task)};
	const struct process *process = bpf_map_lookup_elem(&processes, &record.pid);

	if (!process)
		return;
	record.header.process = process->id;
	send_lifecycle_record(&record);
}

SEC("raw_tp/sched_process_exit")
int handle_process_exit(void *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	bool is_last_thread = task->signal->live.counter == 0;

	report_untraced_call(task);
	delete_thread(task->pid);
	if (!is_last_thread && (task->pid != task->tgid || task->signal->flags & SIGNAL_GROUP_EXIT))
		return 0;

	struct lifecycle_record record = {.pid = get_namespace_pid(task)};
	const struct process *process = bpf_map_lookup_elem(&processes, &record.pid);

	if (!process)
		return 0;
	record.header =
		(struct record_header){is_last_thread ? RECORD_EXIT : RECORD_LEADER_EXIT, process->id};
	/* Two threads can both observe a live count of zero. */
	if (is_last_thread && bpf_map_delete_elem(&processes, &record.pid))
		return 0;
	return send_lifecycle_record(&record);
}

/*
 * Returns true if an mmap with protection and flags may be the first of a library, which maps its whole
 * extent. glibc passes MAP_DENYWRITE, or first reserves address space if the library's alignment exceeds a
 * page.
 */
static __always_inline bool may_be_library_mapping(__u64 protection, __u64 flags)
{
	if (flags & MAP_ANONYMOUS)
		return !protection && (flags & ~MAP_DENYWRITE) == (MAP_PRIVATE | MAP_ANONYMOUS);
	return flags & MAP_DENYWRITE || protection & PROT_EXEC;
}

/*
 * Stores in record the thread task, which is in the mmap system call with the registers syscall, and the name
 * of the file that it loads. The name is the only evidence of ROCm if the process exits before user space
 * scans its mappings.
 */
static __always_inline void describe_load(struct lifecycle_record *record, struct task_struct *task,
					  struct pt_regs *syscall)
{
	struct files_struct *files = BPF_CORE_READ(task, files);
	/* An anonymous reservation directly follows the opening of the library. */
	__u32 descriptor = syscall->r10 & MAP_ANONYMOUS ? BPF_CORE_READ(files, next_fd) - 1 : syscall->r8;
	struct file *file = read_descriptor(BPF_CORE_READ(files, fdt, fd), descriptor);

	record->loader = (struct loading_thread){(__u64)syscall, get_namespace_tid(task), descriptor};
	if (descriptor < BPF_CORE_READ(files, fdt, max_fds))
		bpf_probe_read_kernel_str(record->name, sizeof(record->name),
					  BPF_CORE_READ(file, f_path.dentry, d_name.name));
}

/*
 * The kernel has no tracepoint for a new mapping, only this one for selecting its address. The alternatives
 * cost more: syscall tracepoints slow down every system call of every process, and perf's mmap records need
 * an event per thread and CPU.
 */
SEC("raw_tp/vm_unmapped_area")
int handle_mmap(__u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *syscall = (void *)bpf_task_pt_regs(task);
	struct vm_unmapped_area_info *request = (void *)arguments[1];

	if (syscall->orig_ax != SYS_MMAP)
		return 0;
	if (!(__u32)syscall->dx) /* PROT_NONE */
		report_activity(arguments[0]);
	if (!may_be_library_mapping((__u32)syscall->dx, (__u32)syscall->r10))
		return 0;

	struct lifecycle_record record = {
		.pid = get_namespace_pid(task),
		.library = {arguments[0], BPF_CORE_READ(request, length)},
	};
	struct process *process = bpf_map_lookup_elem(&processes, &record.pid);

	if (!process)
		return 0;
	describe_load(&record, task, syscall);
	process->generation = record.generation = next_id(&process_id_counter);
	__sync_fetch_and_add(&kernel_update_seq, 1);
	record.header = (struct record_header){RECORD_LIBRARY, process->id};
	if (is_held_name((__u64 *)record.name))
		return send_with_hold_request(&record, process);
	return send_lifecycle_record(&record);
}
