// Executes the kinds of frame that are hard to unwind. With an argument, it also runs in signal handlers, a
// makecontext context and a thread, and traps in each for a debugger.
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#define NO_IPA __attribute__((noipa))

NO_IPA static void keep_alive(void *data)
{
	__asm__ volatile("" : : "r"(data) : "rbx", "rbp", "memory");
}

NO_IPA static int compare_chars(const void *a, const void *b)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now); // in the vDSO
	return *(const char *)a - *(const char *)b;
}

// A variable-size allocation combined with overalignment makes the compiler define the CFA by an expression.
NO_IPA static void sort_in_realigned_frame(int size)
{
	_Alignas(64) char aligned[64] = "cab";
	keep_alive(alloca(size));
	qsort(aligned, strlen(aligned), 1, compare_chars);
}

NO_IPA static void allocate_variable_frames(int depth)
{
	char *data = alloca(16 * depth + 1);
	depth > 0 ? allocate_variable_frames(depth - 1) : sort_in_realigned_frame(40);
	keep_alive(data);
}

NO_IPA static void raise_trap(void)
{
	allocate_variable_frames(1);
	__asm__ volatile("int3");
}

NO_IPA static void handle_signal(int signal_number)
{
	signal_number == SIGUSR1 ? (void)raise(SIGUSR2) : raise_trap();
	keep_alive(0);
}

NO_IPA static void *run_thread(void *argument)
{
	raise_trap();
	return argument;
}

NO_IPA static void switch_stacks(void)
{
	signal(SIGUSR1, handle_signal);
	signal(SIGUSR2, handle_signal);
	raise(SIGUSR1);

	// The other stacks are allocated inside this one, so that one memory range contains all of them.
	_Alignas(4096) char stack[128 << 10];
	ucontext_t main_context, child_context;
	getcontext(&child_context);
	child_context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
	child_context.uc_link = &main_context;
	makecontext(&child_context, raise_trap, 0);
	swapcontext(&main_context, &child_context);

	pthread_t thread;
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, stack, sizeof stack);
	pthread_create(&thread, &attributes, run_thread, 0);
	pthread_join(thread, 0);
}

int main(int argc, char **argv)
{
	allocate_variable_frames(3);
	if (argc > 1)
		switch_stacks();
	keep_alive(argv);
}
