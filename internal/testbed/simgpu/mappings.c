/* CPU mappings of render nodes. */
#include "simgpu.h"

#include <linux/if_packet.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* The size of ROCr's first signal block. From ROCm 7.2, it is the first GTT allocation of this size. */
enum { SIGNAL_BLOCK_BYTES = 2 << 20 };

static struct {
	u64 offset; /* in the backing file, or 0 if there is no such block */
	int fd;
} vram_signals;

static void *map_unhooked(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

static int open_packet_socket(void *fd)
{
	*(int *)fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	return 0;
}

/* Returns a packet socket with a ring of size bytes. It belongs to new user and network namespaces, so it
 * needs no privileges and reaches no network. */
static int create_packet_ring(u64 size)
{
	enum { FLAGS = CLONE_NEWUSER | CLONE_NEWNET | CLONE_VM | CLONE_FILES | CLONE_VFORK };
	_Alignas(16) char stack[1 << 16];
	int fd = -1, child = clone(open_packet_socket, stack + sizeof stack, FLAGS, &fd);
	struct tpacket_req ring = {PAGE_BYTES, size / PAGE_BYTES, PAGE_BYTES, size / PAGE_BYTES};
	if (child < 0 || waitpid(child, NULL, __WALL) < 0 || fd < 0 ||
	    setsockopt(fd, SOL_PACKET, PACKET_TX_RING, &ring, sizeof ring))
		abort_with_error("create the packet ring that simulates VRAM: %m\n");
	return fd;
}

/*
 * If buffer is the block of signals and SIMGPU_VRAM_SIGNALS is set, backs it with the ring of an idle packet
 * socket. Like VRAM, and unlike the backing file, that is a driver's mapping with no evidence of system
 * memory.
 */
void remap_signal_block(struct buffer *buffer)
{
	if (!settings.vram_signals || vram_signals.offset || !(buffer->flags & KFD_IOC_ALLOC_MEM_FLAGS_GTT) ||
	    buffer->size != SIGNAL_BLOCK_BYTES)
		return;
	vram_signals.fd = create_packet_ring(buffer->size);
	buffer->mem =
		map_unhooked(NULL, buffer->size, PROT_READ | PROT_WRITE, MAP_SHARED, vram_signals.fd, 0);
	if (buffer->mem == MAP_FAILED)
		abort_with_error("mmap for SIMGPU_VRAM_SIGNALS: %m\n");
	STORE(&vram_signals.offset, buffer->offset);
}

/* Replaces the pages of size bytes at address with a mapping of the given placement and the same content. */
void relocate_memory(u64 address, u64 size, int gpu, enum placement placement)
{
	if (placement == PLACE_DEFAULT)
		return;
	size = (address % PAGE_BYTES + size + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
	void *start = (void *)(address - address % PAGE_BYTES), *content = malloc(size);
	if (!content)
		abort_with_error("allocate %lu bytes: %m\n", size);
	memcpy(content, start, size);
	bool is_vram = placement == PLACE_VRAM;
	int fd = is_vram ? create_packet_ring(size) : machine.gpus[gpu].render_fd;
	if (map_unhooked(start, size, is_vram ? PROT_READ | PROT_WRITE : PROT_WRITE, MAP_SHARED | MAP_FIXED,
			 fd, is_vram ? 0 : reserve_file_range(size)) == MAP_FAILED)
		abort_with_error("remap %lu bytes at %p: %m\n", size, start);
	memcpy(start, content, size);
	free(content);
	if (is_vram)
		close(fd);
}

/*
 * A real render node's mapping is VM_IO | VM_PFNMAP, so get_user_pages fails on it. That also fails on a
 * writable mapping without PROT_READ, which is still readable on x86. In both cases process_vm_readv
 * returns EFAULT, while /proc/PID/mem and bpf_probe_read_user succeed.
 */
HOOK void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (offset >= (off_t)FIRST_BUFFER && protection & PROT_WRITE && is_device(fd)) {
		if ((u64)offset == LOAD(&vram_signals.offset))
			return map_unhooked(address, length, protection, flags, vram_signals.fd, 0);
		protection &= ~PROT_READ;
	}
	return map_unhooked(address, length, protection, flags, fd, offset);
}

HOOK void *mmap64(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap")));
