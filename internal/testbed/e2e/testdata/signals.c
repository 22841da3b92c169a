/*
 * signals MILLISECONDS STEP... pauses at "ready" and runs the steps, with instant_hsa.c as its HSA library.
 * A step makes one copy of as many bytes as its position, from 1, and pauses at "completed". The signal is
 * pending for MILLISECONDS in:
 *
 *   write-only  memory that only /proc/PID/mem can read
 *   ttm-system  a TTM buffer of /dev/dri/card0, in system memory
 *   ttm-vram    the same mapping, after the driver has moved the buffer to VRAM
 *   fuse        write-only memory whose page faults never complete; unshares the mount namespace
 *
 * The step mmap instead prints the latency of mmap and munmap over a second of such copies, and pauses again.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "call_log.h"

enum { PAGE_BYTES = 4096, VALUE_INDEX = 1, CHECK_INDEX = 10, WIDTH = 640, HEIGHT = 480 };

int hsa_amd_memory_async_copy(void *, uint64_t, const void *, uint64_t, size_t, uint32_t, const void *,
			      volatile uint64_t *);

static uint64_t duration_ms;

static volatile uint64_t *map_page(int protection, int flags, int fd, off_t offset)
{
	void *page = mmap(NULL, PAGE_BYTES, protection, flags, fd, offset);
	MUST(page == MAP_FAILED);
	return page;
}

static void submit_copy(volatile uint64_t *signal, size_t bytes)
{
	static char src[PAGE_BYTES], dst[PAGE_BYTES];
	signal[VALUE_INDEX] = 1;
	signal[CHECK_INDEX] = 0x71fcca6a3d5d5276;
	MUST(hsa_amd_memory_async_copy(dst, 0, src, 0, bytes, 0, NULL, signal));
}

static void run_copy(volatile uint64_t *signal, size_t bytes)
{
	submit_copy(signal, bytes);
	usleep(duration_ms * 1000);
	signal[VALUE_INDEX] = 0;
	pause_at("completed");
}

/* Debian's kernel headers have no DRM, so the structures of drm_mode.h are written out. */
#define DRM_IOCTL(number, argument) MUST(ioctl(card_fd, _IOWR('d', number, argument), &argument))
enum { GET_RESOURCES = 0xa0, SET_CRTC = 0xa2, ADD_FB = 0xae, CREATE_DUMB = 0xb2, MAP_DUMB = 0xb3 };

static int card_fd;
static struct {
	uint32_t height, width, bits_per_pixel, flags, handle, pitch;
	uint64_t size;
} dumb_buffer = {HEIGHT, WIDTH, 32};

static volatile uint64_t *map_ttm_buffer(void)
{
	MUST((card_fd = open("/dev/dri/card0", O_RDWR)) < 0);
	DRM_IOCTL(CREATE_DUMB, dumb_buffer);
	uint64_t handle_and_offset[2] = {dumb_buffer.handle};
	DRM_IOCTL(MAP_DUMB, handle_and_offset);
	return map_page(PROT_READ | PROT_WRITE, MAP_SHARED, card_fd, handle_and_offset[1]);
}

/* The driver pins a buffer in VRAM to scan it out. */
static void move_ttm_buffer_to_vram(void)
{
	uint32_t crtc_id, connector_id;
	struct {
		uint32_t *framebuffers, *crtcs, *connectors, *encoders, counts[4], limits[4];
	} resources = {.crtcs = &crtc_id, .connectors = &connector_id, .counts = {0, 1, 1, 0}};
	DRM_IOCTL(GET_RESOURCES, resources);
	struct {
		uint32_t id, width, height, pitch, bits_per_pixel, depth, handle;
	} framebuffer = {0, WIDTH, HEIGHT, dumb_buffer.pitch, 32, 24, dumb_buffer.handle};
	DRM_IOCTL(ADD_FB, framebuffer);
	struct {
		uint32_t *connectors, connector_count, id, framebuffer_id, x, y, gamma_size, mode_valid,
			clock_khz;
		uint16_t horizontal[5], vertical[5];
		uint32_t refresh_rate, flags, type;
		char name[32];
	} crtc = {&connector_id,
		  1,
		  crtc_id,
		  framebuffer.id,
		  .mode_valid = 1,
		  .clock_khz = 25175,
		  .horizontal = {WIDTH, 656, 752, 800},
		  .vertical = {HEIGHT, 490, 492, 525}};
	DRM_IOCTL(SET_CRTC, crtc);
}

static int fuse_fd;

/* Serves a filesystem whose root is a file of one page. It replies only to the first read. */
static void *serve_fuse(void *unused)
{
	static uint64_t request[FUSE_MIN_READ_BUFFER];
	const struct fuse_in_header *request_header = (void *)request;
	for (int read_count = 0; read(fuse_fd, request, sizeof request) > 0;) {
		union {
			char page[PAGE_BYTES];
			struct fuse_init_out init;
			struct fuse_attr_out attributes;
		} body = {};
		struct fuse_out_header reply = {.unique = request_header->unique};
		size_t size = 0;
		if (request_header->opcode == FUSE_INIT) {
			body.init = (struct fuse_init_out){FUSE_KERNEL_VERSION, FUSE_KERNEL_MINOR_VERSION};
			size = sizeof body.init;
		} else if (request_header->opcode == FUSE_GETATTR) {
			body.attributes.attr =
				(struct fuse_attr){.ino = 1, .size = PAGE_BYTES, .mode = S_IFREG | 0600};
			size = sizeof body.attributes;
		} else if (request_header->opcode == FUSE_READ && read_count++) {
			continue;
		} else if (request_header->opcode == FUSE_READ) {
			size = PAGE_BYTES;
		} else {
			reply.error = -ENOSYS;
		}
		reply.len = sizeof reply + size;
		MUST(writev(fuse_fd, (struct iovec[]){{&reply, sizeof reply}, {&body, size}}, 2) < 0 &&
		     errno != ENOENT);
	}
	return NULL;
}

/* The mount point is the program's call log, to which it writes nothing. */
static void run_blocked_copy(size_t bytes)
{
	const char *path = getenv("WORKLOAD_CALL_LOG");
	char options[64];
	pthread_t server;
	MUST(unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	MUST((fuse_fd = open("/dev/fuse", O_RDWR)) < 0);
	snprintf(options, sizeof options, "fd=%d,rootmode=%o,user_id=0,group_id=0", fuse_fd, S_IFREG);
	MUST(mount("signals", path, "fuse", 0, options));
	MUST(pthread_create(&server, NULL, serve_fuse, NULL));
	int fd = open(path, O_RDONLY);
	/* The first close disables flush requests, which would hang an exit, and fstat fetches the size. */
	MUST(close(dup(fd)) || fstat(fd, &(struct stat){}));
	volatile uint64_t *signal = map_page(PROT_WRITE, MAP_PRIVATE, fd, 0);
	signal[VALUE_INDEX] = 1; /* makes the private copy of the page, so the cached one can be evicted */
	MUST(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
	submit_copy(signal, bytes);
	MUST(madvise((void *)signal, PAGE_BYTES, MADV_DONTNEED));
	pause_at("done");
	/* Aborts the connection, which ends the blocked read. */
	MUST(umount2(path, MNT_FORCE | MNT_DETACH));
}

static int compare_latencies(const void *a, const void *b)
{
	return (*(uint32_t *)a > *(uint32_t *)b) - (*(uint32_t *)a < *(uint32_t *)b);
}

static void print_mmap_latency(volatile uint64_t *signals)
{
	enum { SIGNAL_WORDS = 16, SIGNAL_COUNT = PAGE_BYTES / 8 / SIGNAL_WORDS };
	static uint32_t latencies_ns[1 << 22];
	size_t latency_count = 0;
	uint64_t total_ns = 0;
	for (uint64_t i = 0; i < 1000 / duration_ms; i++) {
		volatile uint64_t *signal = signals + i % SIGNAL_COUNT * SIGNAL_WORDS;
		submit_copy(signal, 1);
		uint64_t now = get_boottime_ns(), deadline = now + duration_ms * 1000000;
		for (uint64_t start = now; now < deadline && latency_count < ARRAY_SIZE(latencies_ns);
		     start = now) {
			munmap((void *)map_page(PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE_BYTES);
			now = get_boottime_ns();
			total_ns += latencies_ns[latency_count++] = now - start;
		}
		signal[VALUE_INDEX] = 0;
	}
	qsort(latencies_ns, latency_count, sizeof *latencies_ns, compare_latencies);
	printf("latency %lu %u %u\n", total_ns / latency_count, latencies_ns[latency_count / 2],
	       latencies_ns[latency_count - latency_count / 1000 - 1]);
	pause_at("ready");
}

int main(int argc, char **argv)
{
	volatile uint64_t *ttm_signal = NULL;
	duration_ms = atoi(argv[1]);
	pause_at("ready");
	for (int i = 2; i < argc; i++) {
		if (!strcmp(argv[i], "write-only")) {
			run_copy(map_page(PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), i - 1);
		} else if (!strcmp(argv[i], "ttm-system")) {
			run_copy(ttm_signal = map_ttm_buffer(), i - 1);
		} else if (!strcmp(argv[i], "ttm-vram")) {
			move_ttm_buffer_to_vram();
			run_copy(ttm_signal, i - 1);
		} else if (!strcmp(argv[i], "fuse")) {
			run_blocked_copy(i - 1);
		} else if (!strcmp(argv[i], "mmap")) {
			print_mmap_latency(map_page(PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
		} else {
			exit_with_error("unknown step %s", argv[i]);
		}
	}
}
