/* clang_hip_calls [wrap] executes each path through the exports of probesite's clang_hip.cc, and prints the
 * statuses. */
#include <stdio.h>

#include "clang_hip.h"

struct dispatch_table *get_dispatch_table(void);
copy_function hipMemcpy, hipMemcpyAsync;

static struct dispatch_table original_table;

static int wrap_copy(long path, long src, long size, long kind, long stream)
{
	return original_table.copy(path, src, size, kind, stream);
}

/* It also calls another function's implementation, whose exit must not end this call. */
static int wrap_copy_async(long path, long src, long size, long kind, long stream)
{
	original_table.copy(5, src, size, kind, stream);
	return original_table.copy_async(path, src, size, kind, stream);
}

int main(int argc, char **argv)
{
	puts("paused ready");
	fflush(stdout);
	getchar();
	original_table = *get_dispatch_table();
	if (argc > 1)
		*get_dispatch_table() = (struct dispatch_table){wrap_copy, wrap_copy_async};
	for (long path = 0; path < 8; path++) {
		printf("status %d\n", hipMemcpy(path, 0, 64, 0, 0));
		printf("status %d\n", hipMemcpyAsync(path, 0, 64, 0, 0));
	}
	return 0;
}
