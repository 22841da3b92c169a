/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Detects that a forked child has opened /dev/kfd itself. */
#pragma once

#include "kernel.h"

/* The number of descriptors that are searched, which bounds the cost to the target. */
#define MAX_SEARCHED_DESCRIPTORS 1024
#define DRIVER_NAME ('k' | 'f' << 8 | 'd' << 16) /* with its terminator */

enum driver_search_result {
	DRIVER_ABSENT,	/* or only in descriptors that the task shares with its parent */
	DRIVER_UNKNOWN, /* the task has descriptors that were not searched */
	DRIVER_FOUND,
};

struct driver_search {
	struct file **files, **parent_files;
	__u32 parent_descriptor_count;
	bool is_found;
};

static __always_inline struct file *read_descriptor(struct file **files, __u32 descriptor)
{
	struct file *file;

	bpf_probe_read_kernel(&file, sizeof(file), files + descriptor);
	return file;
}

/* bpf_loop callback that stops if descriptor refers to the driver, and was not inherited. */
static long check_descriptor(__u32 descriptor, struct driver_search *search)
{
	struct file *file = read_descriptor(search->files, descriptor);
	__u32 name;

	if (!file || (descriptor < search->parent_descriptor_count &&
		      file == read_descriptor(search->parent_files, descriptor)))
		return 0;
	bpf_probe_read_kernel(&name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
	search->is_found = name == DRIVER_NAME;
	return search->is_found;
}

/* Searches the descriptors of task for the driver. */
static __always_inline enum driver_search_result search_for_driver(struct task_struct *task)
{
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct fdtable *parent_table = BPF_CORE_READ(task, real_parent, files, fdt);
	struct driver_search search = {BPF_CORE_READ(table, fd), BPF_CORE_READ(parent_table, fd),
				       BPF_CORE_READ(parent_table, max_fds)};
	__u32 descriptor_count = BPF_CORE_READ(table, max_fds);
	bool is_partial = descriptor_count > MAX_SEARCHED_DESCRIPTORS;

	bpf_loop(is_partial ? MAX_SEARCHED_DESCRIPTORS : descriptor_count, check_descriptor, &search, 0);
	if (search.is_found)
		return DRIVER_FOUND;
	return is_partial ? DRIVER_UNKNOWN : DRIVER_ABSENT;
}
