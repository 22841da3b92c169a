/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * An iterator over the mappings of one process. It writes the start of each one that may be VRAM, as
 * signal_memory.h classifies it.
 */
#include "signal_memory.h"

struct bpf_iter__task_vma {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	struct vm_area_struct *vma;
} __attribute__((preserve_access_index));

SEC("iter/task_vma")
int list_device_mappings(struct bpf_iter__task_vma *ctx)
{
	struct task_struct *task = ctx->task;
	struct vm_area_struct *vma = ctx->vma;
	struct signal_mapping mapping = {};

	if (!task || !vma)
		return 0;
	describe_signal_vma(task, vma, &mapping);
	if (!mapping.is_driver_mapping)
		return 0;
	if (mapping.buffer)
		bpf_loop(TTM_BUFFER_WORD_COUNT, check_resource_offset, &mapping, 0);
	if (!mapping.resource_offset ||
	    read_ttm_placement(&mapping, mapping.resource_offset) != SIGNAL_MEMORY_HOST)
		bpf_seq_write(ctx->meta->seq, &mapping.start, sizeof(mapping.start));
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
