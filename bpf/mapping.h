/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Classifies an address by the memory mapping that contains it during the call. */
#pragma once

#include "kernel.h"

#define VM_ACCESS 0x7
#define VM_DONTCOPY 0x20000
#define VM_NORESERVE 0x200000
#define VM_HUGEPAGE 0x20000000
#define PAGE_BITS 12
#define HUGE_PAGE_SIZE (2 << 20)
#define DRM_MAJOR 226
#define MINOR_BITS 20
#define CACHED_MAPPINGS 4
#define FILE_NAME_SIZE 16

enum __attribute__((packed)) mapping_kind {
	MAPPING_UNKNOWN, /* not mapped, or another thread was changing the address space */
	MAPPING_HOST,
	MAPPING_RUNTIME,  /* has the runtime's flags: pinned memory or, up to ROCm 6.3, hipMemMap's */
	MAPPING_RESERVED, /* no CPU access: IPC memory, or hipMemMap's from ROCm 6.4 to 7.1.0 */
	MAPPING_RENDER_NODE,
};

/* The runtime allocates pinned memory as an anonymous mapping, private or shared, without MAP_NORESERVE. */
enum __attribute__((packed)) mapping_backing {
	BACKING_OTHER, /* a named file, or MAP_NORESERVE, which managed memory has */
	BACKING_ANONYMOUS,
	BACKING_DONT_FORK, /* anonymous, and advised MADV_DONTFORK */
};

struct mapping {
	__u32 first_page; /* the low bits of the start page number, which identify the mapping */
	enum mapping_kind kind;
	enum mapping_backing backing;
	__u16 render_minor;
};

struct cached_mapping {
	__u64 start;
	__u64 size;
	__u32 version; /* of the address space */
	struct mapping mapping;
};

/* bpf_find_vma takes a lock that all threads share, and a program copies between few mappings. */
struct mapping_cache {
	struct cached_mapping entries[CACHED_MAPPINGS];
	__u32 process;
	__u32 next_index;
};

static __always_inline bool has_address_space_version(void)
{
	return bpf_core_field_exists(struct mm_struct___seqcount, mm_lock_seq) ||
	       bpf_core_field_exists(struct mm_struct___counter, mm_lock_seq);
}

/*
 * Returns a counter that changes when a writer of task's address space releases mmap_lock. Cached mappings
 * stay valid while it holds the lock, since it cannot be unmapping the memory of a call in progress.
 */
static __always_inline __u32 get_address_space_version(struct task_struct *task)
{
	if (bpf_core_field_exists(struct mm_struct___seqcount, mm_lock_seq))
		return ((struct mm_struct___seqcount *)task->mm)->mm_lock_seq.sequence / 2;
	if (bpf_core_field_exists(struct mm_struct___counter, mm_lock_seq))
		return ((struct mm_struct___counter *)task->mm)->mm_lock_seq;
	return 0;
}

/* Returns true if name begins with the first length bytes of prefix. */
static __always_inline bool has_name_prefix(const char *name, const char *prefix, int length)
{
	for (int i = 0; i < length; i++)
		if (name[i] != prefix[i])
			return false;
	return true;
}

/*
 * Returns the minor number of the render node file, from its device number or else its name. For any other
 * file it returns 0, and stores the file's name in name.
 */
static __always_inline __u16 get_render_minor(struct file *file, char name[FILE_NAME_SIZE])
{
	static const char prefix[] = "renderD";
	const int prefix_length = sizeof(prefix) - 1;
	__u32 device = file->f_inode->i_rdev;
	__u16 minor = 0;

	if (device >> MINOR_BITS == DRM_MAJOR)
		return device;

	bpf_probe_read_kernel_str(name, FILE_NAME_SIZE, file->f_path.dentry->d_name.name);
	if (!has_name_prefix(name, prefix, prefix_length))
		return 0;
	for (int i = prefix_length; i < prefix_length + 5 && name[i]; i++) {
		if (name[i] < '0' || name[i] > '9')
			return 0;
		minor = minor * 10 + name[i] - '0';
	}
	return minor;
}

/* Classifies the backing of vma. file_name is the name of its file, if it has one. */
static __always_inline enum mapping_backing get_backing(const struct vm_area_struct *vma,
							const char *file_name)
{
	/* The kernel's file behind MAP_SHARED | MAP_ANONYMOUS. No name in a directory has a slash. */
	static const char shared_anonymous[] = "dev/zero";
	__u64 flags = vma->vm_flags;

	if (flags & VM_NORESERVE ||
	    (vma->vm_file && !has_name_prefix(file_name, shared_anonymous, sizeof(shared_anonymous))))
		return BACKING_OTHER;
	return flags & VM_DONTCOPY ? BACKING_DONT_FORK : BACKING_ANONYMOUS;
}

/*
 * Returns true if vma has the flags that the runtime sets: MADV_DONTFORK up to ROCm 7.0, and in some releases
 * MADV_HUGEPAGE for a large, aligned block.
 */
static __always_inline bool is_runtime_mapping(const struct vm_area_struct *vma, enum mapping_backing backing)
{
	return backing == BACKING_DONT_FORK || (backing == BACKING_ANONYMOUS && vma->vm_flags & VM_HUGEPAGE &&
						vma->vm_start % HUGE_PAGE_SIZE == 0);
}

static long describe_vma(struct task_struct *task, struct vm_area_struct *vma, struct cached_mapping *cached)
{
	struct file *file = vma->vm_file;
	__u64 flags = vma->vm_flags;
	char file_name[FILE_NAME_SIZE] = {};

	cached->start = vma->vm_start;
	cached->size = vma->vm_end - vma->vm_start;
	cached->version = get_address_space_version(task);
	cached->mapping.first_page = vma->vm_start >> PAGE_BITS;
	cached->mapping.render_minor = file ? get_render_minor(file, file_name) : 0;
	cached->mapping.backing = get_backing(vma, file_name);
	if (cached->mapping.render_minor)
		cached->mapping.kind = MAPPING_RENDER_NODE;
	else if (!(flags & VM_ACCESS))
		cached->mapping.kind = MAPPING_RESERVED;
	else
		cached->mapping.kind =
			is_runtime_mapping(vma, cached->mapping.backing) ? MAPPING_RUNTIME : MAPPING_HOST;
	return 0;
}

/* Sets mapping from the VMA that contains address, and adds it to cache, which may be NULL. */
__noinline int look_up_mapping(struct mapping_cache *cache, __u64 address, struct mapping *mapping)
{
	struct cached_mapping new_entry = {};

	bpf_find_vma(bpf_get_current_task_btf(), address, describe_vma, &new_entry, 0);
	if (cache)
		cache->entries[cache->next_index++ % CACHED_MAPPINGS] = new_entry;
	if (mapping)
		*mapping = new_entry.mapping;
	return 0;
}

/* Sets mapping for address, from cache if that is not NULL and has a current entry. */
static __always_inline void find_mapping(struct mapping_cache *cache, __u64 address, struct mapping *mapping)
{
	if (cache && has_address_space_version()) {
		__u32 version = get_address_space_version(bpf_get_current_task_btf());

		for (int i = 0; i < CACHED_MAPPINGS; i++) {
			struct cached_mapping *cached = &cache->entries[i];

			if (address - cached->start < cached->size && cached->version == version) {
				*mapping = cached->mapping;
				return;
			}
		}
	}
	look_up_mapping(cache, address, mapping);
}
