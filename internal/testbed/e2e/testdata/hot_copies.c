/*
 * hot_copies N makes N small copies through HIP and N through HSA. The frames between the copies and main are
 * filled with stale return addresses, so an unwinder that is off by one stack slot reports a wrong caller.
 */
#include "gpu.h"

#include <stdlib.h>

#define NOINLINE static __attribute__((noipa))

static char src[8], dst[8];
static void *stale_address;

NOINLINE void save_return_address(void)
{
	stale_address = __builtin_return_address(0);
}

NOINLINE void create_stale_address(void)
{
	save_return_address();
}

#define FILL_FRAME()                                                                                         \
	void *volatile slots[8];                                                                             \
	for (size_t i = 0; i < ARRAY_SIZE(slots); i++)                                                       \
	slots[i] = stale_address

NOINLINE void call_hip(void)
{
	FILL_FRAME();
	MUST(hipMemcpy(dst, src, sizeof dst, H2H));
}

NOINLINE void call_hsa(void)
{
	FILL_FRAME();
	MUST(hsa_memory_copy(dst, src, sizeof dst));
}

NOINLINE void run_step(void)
{
	FILL_FRAME();
	call_hip();
	call_hsa();
}

int main(int argc, char **argv)
{
	int step_count = atoi(argv[1]);
	create_stale_address();
	run_step();
	pause_if_requested("ready");
	while (step_count--)
		run_step();
}
