/* first_call LIBRARY FUNCTION main|thread sleep|spin loads HIP after its pause at "ready", and makes its
 * first call. The call pauses at "inside", just before the runtime opens the driver. Build it with -rdynamic.
 */
#include "../../workloads/support/call_log.h"

#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void *hip;
static bool should_spin;

/* Interposes HSA's hsa_init, which HIP calls. */
int hsa_init(void)
{
	puts("paused inside");
	fflush(stdout);
	while (!poll(&(struct pollfd){.events = POLLIN}, 1, should_spin ? 0 : -1))
		for (volatile int i = 0; i < 1000000; i++)
			;
	return ((int (*)(void))dlsym(hip, "hsa_init"))();
}

/* Calls the HIP function name, with arguments that are valid for hipMemcpy and hipGetDeviceCount. */
static void *call_function(void *name)
{
	int (*function)(int *, const int *, size_t, int) = dlsym(hip, name), src = 0, dst;
	MUST(function(&dst, &src, sizeof dst, 0));
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	should_spin = !strcmp(argv[4], "spin");
	pause_at("ready");
	if (!(hip = dlopen(argv[1], RTLD_NOW)))
		exit_with_error("%s", dlerror());
	if (!strcmp(argv[3], "main"))
		call_function(argv[2]);
	else
		MUST(pthread_create(&thread, NULL, call_function, argv[2]) || pthread_join(thread, NULL));
}
