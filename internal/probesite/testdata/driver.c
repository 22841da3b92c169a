/*
 * driver LIBRARY CALL...
 *
 * Makes each CALL, of the form NAME[,ARGUMENT...], for a test that traces it. An argument is a number, "host"
 * for a zeroed buffer, or "device" for one from the HIP library that $DRIVER_HIP names. It traps once the
 * library is loaded, with the load bias in rax, and just before and just after each call.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REGISTER_ARGUMENTS = 6 };

/* Arguments on the stack are zero. */
void call_between_traps(void *function, const long arguments[REGISTER_ARGUMENTS]);
__asm__(".text\n"
	"call_between_traps:\n"
	"	.rept 9; push $0; .endr\n"
	"	mov %rdi, %r11\n"
	"	mov 0(%rsi), %rdi; mov 16(%rsi), %rdx; mov 24(%rsi), %rcx\n"
	"	mov 32(%rsi), %r8; mov 40(%rsi), %r9; mov 8(%rsi), %rsi\n"
	"	int3\n"
	"	call *%r11\n"
	"	int3\n"
	"	add $72, %rsp\n"
	"	ret\n");

static long parse_argument(const char *argument)
{
	enum { SIZE = 4096 };
	void *buffer = NULL;

	if (!strcmp(argument, "host"))
		return (long)calloc(1, SIZE);
	if (strcmp(argument, "device"))
		return atol(argument);
	int (*hip_malloc)(void **, size_t) = dlsym(dlopen(getenv("DRIVER_HIP"), RTLD_LAZY), "hipMalloc");

	if (hip_malloc(&buffer, SIZE))
		abort();
	return (long)buffer;
}

int main(int argc, char **argv)
{
	struct link_map *map;
	void *library = dlopen(argv[1], RTLD_LAZY);

	if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	__asm__ volatile("int3" : : "a"(map->l_addr));

	for (int i = 2; i < argc; i++) {
		long arguments[REGISTER_ARGUMENTS] = {0};
		void *function = dlsym(library, strsep(&argv[i], ","));

		for (int n = 0; argv[i] && n < REGISTER_ARGUMENTS; n++)
			arguments[n] = parse_argument(strsep(&argv[i], ","));
		call_between_traps(function, arguments);
	}
	return 0;
}
