#include "kernels.h"

#include "../../simgpu/timed_kernel.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_SIZE = 64, MAX_IMAGE_BYTES = 1 << 16 };

/* Defined by kernels.hip, which is linked only into a workload that launches kernels. */
__attribute__((weak)) const void *find_kernel_handle(const char *symbol);

/* hip_ext.h is C++, and ROCm 5.2 exports only the mangled name. */
__attribute__((weak)) hipError_t hipExtModuleLaunchKernel(hipFunction_t, uint32_t, uint32_t, uint32_t,
							  uint32_t, uint32_t, uint32_t, size_t, hipStream_t,
							  void **, void **, hipEvent_t, hipEvent_t, uint32_t);

static uint32_t *release_flag;

static void allocate_release_flag(void)
{
	MUST(hipHostMalloc((void **)&release_flag, sizeof *release_flag,
			   hipHostMallocPortable | hipHostMallocCoherent));
	*release_flag = 0;
}

static uint32_t *get_release_flag(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	MUST(pthread_once(&once, allocate_release_flag));
	return release_flag;
}

void release_kernels(void)
{
	__atomic_store_n(get_release_flag(), 1, __ATOMIC_RELEASE);
}

static void call_launch_function(const struct launch *launch)
{
	uint64_t magic = TIMED_KERNEL_MAGIC, duration_ns = launch->duration_ns;
	uint32_t *flag = launch->waits_for_release ? get_release_flag() : NULL;
	void *arguments[] = {&magic, &duration_ns, &flag};
	struct call call =
		with_stream((struct call){"kernel launch", launch->symbol, .captured = launch->is_captured},
			    launch->stream);
	if (!strcmp(launch->function, "hipLaunchKernel")) {
		MUST(LOG_CALL(&call, hipLaunchKernel, find_kernel_handle(launch->symbol), (dim3){1, 1, 1},
			      (dim3){BLOCK_SIZE, 1, 1}, arguments, 0, launch->stream));
		return;
	}
	hipFunction_t function;
	MUST(hipModuleGetFunction(&function, launch->module, launch->symbol));
	if (!strcmp(launch->function, "hipModuleLaunchKernel"))
		MUST(LOG_CALL(&call, hipModuleLaunchKernel, function, 1, 1, 1, BLOCK_SIZE, 1, 1, 0,
			      launch->stream, arguments, NULL));
	else if (!strcmp(launch->function, "hipExtModuleLaunchKernel") && hipExtModuleLaunchKernel)
		MUST(LOG_CALL(&call, hipExtModuleLaunchKernel, function, BLOCK_SIZE, 1, 1, BLOCK_SIZE, 1, 1,
			      0, launch->stream, arguments, NULL, NULL, NULL, 0));
	else
		exit_with_error("unknown launch function \"%s\"", launch->function);
}

__attribute__((noipa)) static void launch_forward(const struct launch *launch)
{
	call_launch_function(launch);
}

__attribute__((noipa)) static void launch_backward(const struct launch *launch)
{
	call_launch_function(launch);
}

void launch_kernel(const struct launch *launch)
{
	(strcmp(launch->caller, "launch_backward") ? launch_forward : launch_backward)(launch);
}

static const char *get_image_path(const char *image)
{
	char variable[64];
	snprintf(variable, sizeof variable, "WORKLOAD_MODULE_%s", image);
	return getenv(variable) ?: (exit_with_error("%s is not set", variable), NULL);
}

static void read_image(char *buffer, const char *image)
{
	FILE *file = fopen(get_image_path(image), "r");
	if (!file || fread(buffer, 1, MAX_IMAGE_BYTES, file) == MAX_IMAGE_BYTES)
		exit_with_error("read %s: expected a file of under %d bytes: %m", get_image_path(image),
				MAX_IMAGE_BYTES);
	fclose(file);
}

hipModule_t load_module(const char *image, const char *source)
{
	hipModule_t module;
	if (!strcmp(source, "file")) {
		MUST(hipModuleLoad(&module, get_image_path(image)));
		return module;
	}
	char *buffer = calloc(1, MAX_IMAGE_BYTES); /* never freed, so that its content is defined */
	MUST(!buffer);
	read_image(buffer, image);
	MUST(hipModuleLoadData(&module, buffer));
	if (!strcmp(source, "zeroed"))
		explicit_bzero(buffer, MAX_IMAGE_BYTES);
	else if (!strcmp(source, "replaced"))
		read_image(buffer, strcmp(image, "a") ? "a" : "b");
	return module;
}
