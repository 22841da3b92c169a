/* The GPU address space. All GPUs share it, and it has no access control. */
#include "simgpu.h"

#include <fcntl.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *buffers;
static size_t buffer_count;
static u64 next_offset = FIRST_BUFFER, next_handle = 1;
static bool svm_enabled;

static void add_buffer(struct buffer buffer)
{
	pthread_mutex_lock(&lock);
	if (!(buffers = realloc(buffers, (buffer_count + 1) * sizeof buffer)))
		abort_with_error("out of memory\n");
	buffers[buffer_count++] = buffer;
	pthread_mutex_unlock(&lock);
}

static bool contains_address(const struct buffer *buffer, u64 va)
{
	return buffer->va && va - buffer->va < buffer->size;
}

static bool is_mapping_of(const struct buffer *buffer, u64 va)
{
	return !buffer->handle && contains_address(buffer, va);
}

static bool has_handle(const struct buffer *buffer, u64 handle)
{
	return buffer->handle == handle;
}

static bool is_mapped_at(const struct buffer *buffer, u64 va)
{
	return !buffer->handle && buffer->va == va;
}

enum { KEEP, REMOVE };

static bool find_buffer(bool (*matches)(const struct buffer *, u64), u64 key, int action,
			struct buffer *result)
{
	pthread_mutex_lock(&lock);
	size_t i = 0;
	while (i < buffer_count && !matches(&buffers[i], key))
		i++;
	bool found = i < buffer_count;
	if (found)
		*result = buffers[i];
	if (found && action == REMOVE)
		buffers[i] = buffers[--buffer_count];
	pthread_mutex_unlock(&lock);
	return found;
}

/* Mappings take precedence: ROCr 6.3 reserves their addresses with host memory that no GPU accesses. */
bool find_buffer_by_address(u64 va, struct buffer *result)
{
	return find_buffer(is_mapping_of, va, KEEP, result) ||
	       find_buffer(contains_address, va, KEEP, result);
}

bool find_buffer_by_handle(u64 handle, struct buffer *result)
{
	return find_buffer(has_handle, handle, KEEP, result);
}

/* After this call, a GPU address outside every buffer is a CPU address, as with shared virtual memory. */
void enable_svm(void)
{
	STORE(&svm_enabled, true);
}

void *translate_address(u64 va, u64 size)
{
	struct buffer buffer;
	bool found = find_buffer_by_address(va, &buffer);
	if (found && size <= buffer.size - (va - buffer.va))
		return buffer.mem + (va - buffer.va);
	if (!found && LOAD(&svm_enabled))
		return (void *)va;
	abort_with_error("GPU page fault at %#lx + %lu\n", va, size);
}

/* Returns the index of the GPU whose VRAM contains va, or -1 for host memory. */
int find_owner_gpu(u64 va)
{
	struct buffer buffer;
	return find_buffer_by_address(va, &buffer) && buffer.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM ? buffer.gpu
												  : -1;
}

/* Returns the offset of size unused bytes in the backing file. */
u64 reserve_file_range(u64 size)
{
	return __atomic_fetch_add(&next_offset, size, __ATOMIC_RELAXED);
}

int alloc_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *args)
{
	struct buffer buffer = {
		.va = args->va_addr,
		.size = (args->size + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES,
		.flags = args->flags,
		.gpu = find_gpu_index(args->gpu_id),
	};
	if (buffer.gpu < 0)
		return EINVAL;
	if (args->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR) {
		buffer.mem = (u8 *)args->mmap_offset;
	} else if (args->flags & KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL) {
		buffer.mem = machine.gpu_mapping + DOORBELL_PAGE(buffer.gpu);
	} else {
		args->mmap_offset = buffer.offset = reserve_file_range(buffer.size);
		if (buffer.offset + buffer.size > FILE_BYTES)
			return ENOMEM;
		buffer.mem = machine.gpu_mapping + buffer.offset;
		remap_signal_block(&buffer);
	}
	args->handle = buffer.handle =
		(u64)args->gpu_id << 32 | __atomic_fetch_add(&next_handle, 1, __ATOMIC_RELAXED);
	add_buffer(buffer);
	log_message(2, "  alloc va=%#lx size=%lu flags=%#x\n", buffer.va, buffer.size, buffer.flags);
	return 0;
}

int free_memory(u64 handle)
{
	struct buffer buffer;
	if (!find_buffer(has_handle, handle, REMOVE, &buffer))
		return EINVAL;
	if (buffer.offset)
		fallocate(machine.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, buffer.offset, buffer.size);
	return 0;
}

/* Maps size bytes at offset of buffer handle to the GPU-only address va, for the virtual memory API. Each
 * GPU's mapping is a separate entry. */
int map_memory(u64 handle, u64 offset, u64 size, u64 va)
{
	struct buffer buffer;
	if (!find_buffer_by_handle(handle, &buffer) || offset > buffer.size || size > buffer.size - offset)
		return EINVAL;
	add_buffer((struct buffer){.va = va,
				   .size = size,
				   .mem = buffer.mem + offset,
				   .flags = buffer.flags,
				   .gpu = buffer.gpu});
	return 0;
}

int unmap_memory(u64 va)
{
	struct buffer buffer;
	return find_buffer(is_mapped_at, va, REMOVE, &buffer) ? 0 : EINVAL;
}
