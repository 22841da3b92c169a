/* late GENERATIONS LIBRARY... does not link ROCm. After the pause point "ready" it re-executes itself in a
 * child process, GENERATIONS levels deep. The last descendant loads each LIBRARY in order and immediately
 * copies with the last, which is HIP or HSA. With HIP, the first copy is also the first call. */
#include "support/gpu.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Declares a function pointer that shadows function, and resolves it in library. */
#define RESOLVE_SYMBOL(library, function)                                                                    \
	__typeof__(function) *const function##_ = dlsym(library, #function), *function = function##_

static char src_buffer[4096], dst_buffer[4096];
static const struct endpoint src = {src_buffer, "pageable"}, dst = {dst_buffer, "pageable"};

static void copy_with_hip(void *library)
{
	RESOLVE_SYMBOL(library, hipMemcpy);
	RESOLVE_SYMBOL(library, hipMalloc);
	RESOLVE_SYMBOL(library, hipDeviceGetPCIBusId);
	struct call first_copy = {"copy", "first", 1009, dst, src, "HtoH"};
	MUST(LOG_CALL(&first_copy, hipMemcpy, dst_buffer, src_buffer, first_copy.bytes, H2H));

	char pci[16];
	struct endpoint device = {NULL, "device", pci};
	MUST(hipDeviceGetPCIBusId(pci, sizeof pci, 0));
	MUST(hipMalloc(&device.address, sizeof src_buffer));
	struct call upload = {"copy", "up", 2003, device, src, "HtoD"},
		    download = {"copy", "down", 3001, dst, device, "DtoH"};
	MUST(LOG_CALL(&upload, hipMemcpy, device.address, src_buffer, upload.bytes, H2D));
	MUST(LOG_CALL(&download, hipMemcpy, dst_buffer, device.address, download.bytes, D2H));
}

static void copy_with_hsa(void *library)
{
	RESOLVE_SYMBOL(library, hsa_init);
	RESOLVE_SYMBOL(library, hsa_memory_copy);
	struct call first_copy = {"copy", "first", 1009, dst, src};
	MUST(hsa_init());
	MUST(LOG_CALL(&first_copy, hsa_memory_copy, dst_buffer, src_buffer, first_copy.bytes));
}

static void load_and_copy(char **paths)
{
	void *library = NULL;
	for (; *paths; paths++)
		if (!(library = dlopen(*paths, RTLD_NOW)))
			exit_with_error("%s", dlerror());
	if (dlsym(library, "hipMemcpy"))
		copy_with_hip(library);
	else
		copy_with_hsa(library);
}

static void run_child(char **argv, int generations)
{
	int status;
	pid_t child = fork();
	if (child == 0) {
		MUST(asprintf(&argv[1], "%d", generations) < 0);
		MUST(unsetenv("WORKLOAD_PAUSE"));
		MUST(execv(argv[0], argv));
	}
	MUST(child < 0 || waitpid(child, &status, 0) < 0 || status);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		exit_with_error("usage: late GENERATIONS LIBRARY...");
	int generations = atoi(argv[1]);
	pause_if_requested("ready");
	if (generations > 0)
		run_child(argv, generations - 1);
	else
		load_and_copy(argv + 2);
	pause_if_requested("done");
}
