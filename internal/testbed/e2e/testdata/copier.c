/*
 * copier LIBRARY STEP... runs the steps in order, with the hipMemcpy of LIBRARY.
 *
 *   load         loads LIBRARY
 *   pause:POINT  waits for a line of input
 *   copy:N       makes N logged copies
 *   flood:N      makes N unlogged copies of 64 bytes
 *   stacks:N     is like flood, with a distinct stack for each copy
 *   churn:N      is like flood, with a new thread for each copy
 *   loop         makes and verifies copies until standard input is readable or closed
 *   hang         pauses inside a call
 *   sleep:MS     sleeps for MS milliseconds
 *   driver:PATH  opens PATH, as a runtime opens /dev/kfd
 *   map:PATH     maps PATH, as a runtime maps a doorbell of /dev/kfd
 *   name:TEXT    sets the thread's name
 *   seccomp      installs a filter that kills the process on any system call that copying does not need
 *
 * These steps change where the remaining steps run:
 *
 *   fork:N       in N child processes
 *   threads:N    in N concurrent threads
 *   exec         in a new image of this program
 *   orphan       in a thread that outlives the main thread
 */
#include "../../workloads/support/call_log.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *program, *library;
static int (*hipMemcpy)(void *, const void *, size_t, int);
static pthread_barrier_t barrier;
static __thread char src[256], dst[256];

static void *run_steps(void *steps);

static void make_logged_copies(long copy_count)
{
	for (long i = 0; i < copy_count; i++) {
		struct call call = {"copy", "", 1 + i % sizeof dst, {dst, "pageable"}, {src, "pageable"},
				    "HtoH"};
		MUST(LOG_CALL(&call, hipMemcpy, dst, src, call.bytes, 0));
	}
}

static __attribute__((noipa)) void copy_at_depth(long path, int depth)
{
	if (!depth) {
		MUST(hipMemcpy(dst, src, 64, 0));
	} else if (path & 1) {
		copy_at_depth(path >> 1, depth - 1);
		__asm__ volatile("nop"); /* keeps the compiler from merging the two call sites */
	} else {
		copy_at_depth(path >> 1, depth - 1);
	}
}

static void copy_until_input(void)
{
	for (char fill_byte = 0; poll(&(struct pollfd){STDIN_FILENO}, 1, 0) == 0; fill_byte++) {
		memset(src, fill_byte, sizeof src);
		MUST(hipMemcpy(dst, src, sizeof dst, 0));
		MUST(memcmp(dst, src, sizeof dst));
		usleep(100);
	}
	puts("all copies verified");
}

#define ALLOW(call)                                                                                          \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void install_seccomp_filter(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		ALLOW(read),
		ALLOW(write),
		ALLOW(poll),
		ALLOW(clock_nanosleep),
		ALLOW(clock_gettime),
		ALLOW(restart_syscall),
		ALLOW(getpid),
		ALLOW(gettid),
		ALLOW(exit_group),
		ALLOW(fstat),
		ALLOW(newfstatat),
		ALLOW(brk),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ARRAY_SIZE(filter), filter}));
}

static void run_in_children(long child_count, char **steps)
{
	for (long i = 0; i < child_count; i++)
		if (!fork()) {
			run_steps(steps);
			_exit(0);
		}
	for (int status; wait(&status) > 0;)
		MUST(status);
}

static void *run_between_barriers(void *steps)
{
	pthread_barrier_wait(&barrier);
	run_steps(steps);
	pthread_barrier_wait(&barrier);
	return NULL;
}

static void run_in_threads(long thread_count, char **steps)
{
	pthread_t threads[thread_count];
	MUST(pthread_barrier_init(&barrier, NULL, thread_count));
	for (long i = 0; i < thread_count; i++)
		MUST(pthread_create(&threads[i], NULL, run_between_barriers, steps));
	for (long i = 0; i < thread_count; i++)
		MUST(pthread_join(threads[i], NULL));
}

static pthread_t main_thread;

static void *run_after_main_thread(void *steps)
{
	MUST(pthread_join(main_thread, NULL));
	return run_steps(steps);
}

static void *run_steps(void *steps)
{
	for (char **next_step = steps; *next_step;) {
		char *step = *next_step++, *argument = strchrnul(step, ':');
		size_t name_length = argument - step;
		argument += *argument == ':';
		long numeric_argument = atol(argument);
#define IS_STEP(name) (name_length == strlen(name) && !memcmp(step, name, name_length))
		if (IS_STEP("load")) {
			void *handle = dlopen(library, RTLD_NOW);
			if (!handle || !(hipMemcpy = dlsym(handle, "hipMemcpy")))
				exit_with_error("%s", dlerror());
		} else if (IS_STEP("pause")) {
			pause_at(argument);
		} else if (IS_STEP("copy")) {
			make_logged_copies(numeric_argument);
		} else if (IS_STEP("flood")) {
			while (numeric_argument--)
				MUST(hipMemcpy(dst, src, 64, 0));
		} else if (IS_STEP("stacks")) {
			while (numeric_argument--)
				copy_at_depth(numeric_argument, 24);
		} else if (IS_STEP("churn")) {
			while (numeric_argument--)
				run_in_threads(1, (char *[]){"flood:1", NULL});
		} else if (IS_STEP("loop")) {
			copy_until_input();
		} else if (IS_STEP("hang")) {
			hipMemcpy(dst, src, 0, 0);
		} else if (IS_STEP("sleep")) {
			usleep(numeric_argument * 1000);
		} else if (IS_STEP("driver")) {
			MUST(open(argument, O_RDONLY | O_CREAT, 0600) < 0);
		} else if (IS_STEP("map")) {
			int descriptor = open(argument, O_RDONLY | O_CREAT, 0600);
			MUST(mmap(NULL, 1, PROT_READ, MAP_SHARED, descriptor, 0) == MAP_FAILED);
		} else if (IS_STEP("name")) {
			MUST(prctl(PR_SET_NAME, argument));
		} else if (IS_STEP("seccomp")) {
			install_seccomp_filter();
		} else if (IS_STEP("fork")) {
			run_in_children(numeric_argument, next_step);
			break;
		} else if (IS_STEP("threads")) {
			run_in_threads(numeric_argument, next_step);
			break;
		} else if (IS_STEP("exec")) {
			next_step[-2] = program;
			next_step[-1] = library;
			MUST(execv(program, next_step - 2));
		} else if (IS_STEP("orphan")) {
			main_thread = pthread_self();
			MUST(pthread_create(&(pthread_t){0}, NULL, run_after_main_thread, next_step));
			pthread_exit(NULL);
		} else {
			exit_with_error("unknown step %s", step);
		}
	}
	return NULL;
}

int main(int argc, char **argv)
{
	program = argv[0];
	library = argv[1];
	run_steps(argv + 2);
}
