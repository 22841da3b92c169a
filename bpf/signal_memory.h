/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Whether an HSA signal is in system memory or in VRAM, decided without reading it. Both kinds can map a
 * render node, with the same VMA flags and page protection. Only the TTM buffer object has the placement.
 */
#pragma once

#include "mapping.h"

#define VM_PFNMAP 0x400
#define VM_IO 0x4000
#define VM_MIXEDMAP 0x10000000
#define TTM_PL_TT 1
#define TTM_PL_VRAM 2
#define TTM_BUFFER_WORD_COUNT 96
#define CACHED_SIGNAL_MAPPINGS 4

/* Only SIGNAL_MEMORY_HOST may be read. */
enum __attribute__((packed)) signal_memory {
	SIGNAL_MEMORY_HOST,
	SIGNAL_MEMORY_VRAM,
	SIGNAL_MEMORY_UNRECOGNIZED,  /* a driver's mapping whose placement is not known */
	SIGNAL_MEMORY_LOOKUP_FAILED, /* not mapped, or another thread held mmap_lock */
};

/*
 * The start of struct ttm_resource, unchanged since Linux 5.18. CO-RE cannot supply it: AMD's DKMS driver has
 * its own TTM module, usually without BTF. The size and the back pointer validate the layout instead.
 */
struct ttm_resource_prefix {
	__u64 start;
	__u64 size; /* in pages before Linux 6.2, and then in bytes */
	__u32 mem_type;
	__u32 placement;
	__u64 bus_address, bus_offset;
	bool is_iomem;
	__u32 caching;
	__u64 buffer;
};

struct signal_mapping {
	__u64 start;
	__u64 size;
	__u64 buffer;	       /* the buffer object of a DRM device's mapping, or 0 */
	__u32 resource_offset; /* of ttm_buffer_object.resource in buffer, or 0 if it was not found */
	__u32 version;	       /* of the address space */
	bool is_driver_mapping;
};

struct signal_mapping_cache {
	struct signal_mapping entries[CACHED_SIGNAL_MAPPINGS];
	__u32 next_index;
};

/* Returns the placement of mapping's buffer, if the buffer's word at offset points to its TTM resource. */
__noinline int read_ttm_placement(const struct signal_mapping *mapping, __u32 offset)
{
	struct ttm_resource_prefix resource;
	void *address;

	if (!mapping || bpf_probe_read_kernel(&address, sizeof(address), (void *)mapping->buffer + offset) ||
	    bpf_probe_read_kernel(&resource, sizeof(resource), address) ||
	    resource.buffer != mapping->buffer || resource.size < mapping->size / PAGE_SIZE ||
	    resource.size >> 40)
		return SIGNAL_MEMORY_UNRECOGNIZED;
	if (resource.mem_type == TTM_PL_VRAM)
		return SIGNAL_MEMORY_VRAM;
	return resource.mem_type <= TTM_PL_TT && !resource.is_iomem ? SIGNAL_MEMORY_HOST
								    : SIGNAL_MEMORY_UNRECOGNIZED;
}

static long check_resource_offset(__u32 index, struct signal_mapping *mapping)
{
	__u32 offset = (index + 1) * sizeof(void *);

	if (read_ttm_placement(mapping, offset) == SIGNAL_MEMORY_UNRECOGNIZED)
		return 0;
	mapping->resource_offset = offset;
	return 1;
}

static long describe_signal_vma(struct task_struct *task, struct vm_area_struct *vma,
				struct signal_mapping *mapping)
{
	mapping->start = vma->vm_start;
	mapping->size = vma->vm_end - vma->vm_start;
	if (BPF_CORE_READ(vma, vm_file, f_inode, i_rdev) >> MINOR_BITS == DRM_MAJOR)
		mapping->buffer = (__u64)BPF_CORE_READ(vma, vm_private_data);
	mapping->version = get_address_space_version(task);
	mapping->is_driver_mapping = vma->vm_flags & (VM_IO | VM_PFNMAP | VM_MIXEDMAP);
	return 0;
}

/*
 * Replaces entry with the mapping that contains address, and returns true. If another thread holds mmap_lock,
 * it leaves entry as it is.
 */
__noinline int update_signal_mapping(struct signal_mapping *entry, __u64 address)
{
	struct signal_mapping new_entry = {};

	if (!entry || bpf_find_vma(bpf_get_current_task_btf(), address, describe_signal_vma, &new_entry, 0))
		return false;
	if (new_entry.buffer == entry->buffer)
		new_entry.resource_offset = entry->resource_offset;
	else if (new_entry.buffer)
		bpf_loop(TTM_BUFFER_WORD_COUNT, check_resource_offset, &new_entry, 0);
	*entry = new_entry;
	return true;
}

/*
 * Returns the kind of memory at address. The mapping is cached, and its placement is not: TTM moves a buffer
 * that it evicts or restores without a change to the address space.
 */
__noinline int get_signal_memory(struct signal_mapping_cache *cache, __u64 address)
{
	__u64 index = 0;

	if (!cache)
		return SIGNAL_MEMORY_LOOKUP_FAILED;
#pragma unroll
	while (index < CACHED_SIGNAL_MAPPINGS &&
	       address - cache->entries[index].start >= cache->entries[index].size)
		index++;

	bool is_cached = index < CACHED_SIGNAL_MAPPINGS;

	if (!is_cached)
		index = cache->next_index++;
	barrier_var(index); /* or the compiler drops the bound that the verifier needs */

	struct signal_mapping *entry = &cache->entries[index % CACHED_SIGNAL_MAPPINGS];

	if (!is_cached) {
		if (!update_signal_mapping(entry, address))
			return SIGNAL_MEMORY_LOOKUP_FAILED;
	} else if (!has_address_space_version() ||
		   entry->version != get_address_space_version(bpf_get_current_task_btf())) {
		update_signal_mapping(entry, address);
	}
	if (!entry->is_driver_mapping)
		return SIGNAL_MEMORY_HOST;
	return entry->resource_offset ? read_ttm_placement(entry, entry->resource_offset)
				      : SIGNAL_MEMORY_UNRECOGNIZED;
}
