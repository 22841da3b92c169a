/* remap_text STEP... replaces the text of HIP or HSA as huge-page loaders do. It runs the steps in order:
 *
 *   remap:LIBRARY:EXTENT:BACKING:SOURCE
 *                LIBRARY is part of a file name; EXTENT is all, or middle for the 2 MiB-aligned part;
 *                BACKING is anonymous or memfd; SOURCE is memory or file
 *   init         initializes HIP            copy         makes and verifies a logged copy
 *   pause:POINT  waits for a line           await:PATH   waits until PATH exists
 *
 * It prints "SIGTRAP" and exits if it gets that signal. With -DLOADER it has the export of Intel's iodlr. */
#include "../../workloads/support/gpu.h"

#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef LOADER
void MapDSOToLargePages(void)
{
}
#endif

struct remapping {
	char library[32], extent[16], backing[16], source[16];
};

/* Replaces size bytes at start. They are at offset in the file path. */
static void replace_range(const struct remapping *remapping, char *start, size_t size, const char *path,
			  off_t offset)
{
	int fd = -1, flags = MAP_PRIVATE | MAP_ANONYMOUS;
	if (!strcmp(remapping->backing, "memfd")) {
		flags = MAP_SHARED;
		MUST((fd = memfd_create("text", 0)) < 0 || ftruncate(fd, size));
	}
	char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
	MUST(copy == MAP_FAILED);
	if (!strcmp(remapping->source, "file"))
		MUST(pread(open(path, O_RDONLY), copy, size, offset) != (ssize_t)size);
	else
		memcpy(copy, start, size);
	MUST(mprotect(copy, size, PROT_READ | PROT_EXEC));
	MUST(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start);
}

static int remap_matching_library(struct dl_phdr_info *library, size_t info_size, void *argument)
{
	const struct remapping *remapping = argument;
	const uintptr_t page_mask = 4095, huge_page_mask = (2 << 20) - 1;
	for (int i = 0; i < library->dlpi_phnum && strstr(library->dlpi_name, remapping->library); i++) {
		const Elf64_Phdr *segment = &library->dlpi_phdr[i];
		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
			continue;
		uintptr_t address = library->dlpi_addr + segment->p_vaddr;
		uintptr_t start = address & ~page_mask;
		uintptr_t end = (address + segment->p_filesz + page_mask) & ~page_mask;
		if (!strcmp(remapping->extent, "middle")) {
			start = (start + huge_page_mask) & ~huge_page_mask;
			end &= ~huge_page_mask;
		}
		replace_range(remapping, (char *)start, end - start, library->dlpi_name,
			      segment->p_offset + start - address);
		return 1;
	}
	return 0;
}

static void make_verified_copy(void)
{
	static char src[4096] = "content", dst[4096];
	struct call call = {"copy", "", sizeof dst, {dst, "pageable"}, {src, "pageable"}, "HtoH"};
	MUST(LOG_CALL(&call, hipMemcpy, dst, src, call.bytes, H2H));
	MUST(memcmp(dst, src, sizeof dst));
}

static void report_trap(int signal_number)
{
	_exit(write(STDOUT_FILENO, "SIGTRAP\n", 8) != 8);
}

int main(int argc, char **argv)
{
	signal(SIGTRAP, report_trap);
	for (char **step = argv + 1; *step; step++) {
		struct remapping remapping;
		if (sscanf(*step, "remap:%31[^:]:%15[^:]:%15[^:]:%15s", remapping.library, remapping.extent,
			   remapping.backing, remapping.source) == 4)
			MUST(!dl_iterate_phdr(remap_matching_library, &remapping));
		else if (!strcmp(*step, "init"))
			MUST(hipInit(0));
		else if (!strcmp(*step, "copy"))
			make_verified_copy();
		else if (!strncmp(*step, "pause:", 6))
			pause_at(*step + 6);
		else if (!strncmp(*step, "await:", 6))
			while (access(*step + 6, F_OK))
				usleep(1000);
		else
			exit_with_error("unknown step %s", *step);
	}
}
