/* A stub HIP library that needs no initialization. A copy of 0 bytes pauses inside the call. */
#include <stdio.h>
#include <string.h>

int hipMemcpy(void *dst, const void *src, size_t bytes, int kind)
{
	if (!bytes) {
		puts("paused inside");
		fflush(stdout);
		getchar();
	}
	memcpy(dst, src, bytes);
	return 0;
}
