// Usage: tls_host NATIVE [LIBRARY]. Calls NATIVE's probed() with the current value of tls_variable.c's
// variable, from several threads. The variable is in LIBRARY, or else already linked.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static void (*probed)(void *), (*set_variable)(void *);
static pthread_barrier_t load_barrier;

static void *check_variable(void *value)
{
	probed(NULL); // after dlopen, this thread has no TLS block yet
	set_variable(value);
	probed(value);
	return NULL;
}

static void *check_after_load(void *value)
{
	pthread_barrier_wait(&load_barrier);
	return check_variable(value);
}

int main(int argc, char **argv)
{
	pthread_t early_thread, late_thread;
	pthread_barrier_init(&load_barrier, NULL, 2);
	pthread_create(&early_thread, NULL, check_after_load, (void *)0x1111);
	probed = dlsym(dlopen(argv[1], RTLD_NOW), "probed");
	set_variable = dlsym(argc > 2 ? dlopen(argv[2], RTLD_NOW) : RTLD_DEFAULT, "set_variable");
	assert(probed && set_variable);
	puts("");
	fflush(stdout);
	getchar();

	check_variable((void *)0x2222);
	pthread_barrier_wait(&load_barrier);
	pthread_create(&late_thread, NULL, check_variable, (void *)0x3333);
	return pthread_join(early_thread, NULL) || pthread_join(late_thread, NULL);
}
