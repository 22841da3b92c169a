/*
 * plugin_host ROUNDS MODE PLUGIN... loads the next plugin in each round, makes copies through it and unloads
 * it. A copy has as many bytes as the round's number, modulo 64. MODE is fast, or interactive to repeat the
 * copies until a line of input arrives, which is acknowledged by a pause at "unload".
 */
#include "gpu.h"

#include <dlfcn.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COPIES_PER_ROUND = 4, POLL_TIMEOUT_MS = 50 };

static struct endpoint src, dst;
static int round_index;

static void make_logged_copy(const char *label)
{
	struct call call = describe_copy(label, dst, src, 1 + round_index % 64, H2H);
	MUST(LOG_CALL(&call, hipMemcpy, dst.address, src.address, call.bytes, H2H));
}

int main(int argc, char **argv)
{
	int round_count = atoi(argv[1]), reuse_count = 0;
	bool is_interactive = !strcmp(argv[2], "interactive");
	void (*previous_entry)(void (*)(const char *)) = NULL;
	src = allocate_buffer("pageable", 0, 64);
	dst = allocate_buffer("pageable", 0, 64);
	MUST(hipMemcpy(dst.address, src.address, 64, H2H));
	pause_if_requested("ready");

	for (; round_index < round_count; round_index++) {
		void *plugin = dlopen(argv[3 + round_index % (argc - 3)], RTLD_NOW);
		if (!plugin)
			exit_with_error("%s", dlerror());
		__typeof__(previous_entry) run_plugin = dlsym(plugin, "run_plugin");
		do {
			for (int i = 0; i < COPIES_PER_ROUND; i++)
				run_plugin(make_logged_copy);
		} while (is_interactive && !poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, POLL_TIMEOUT_MS));
		if (is_interactive)
			pause_at("unload");
		MUST(dlclose(plugin));
		reuse_count += run_plugin == previous_entry;
		previous_entry = run_plugin;
	}
	if (!reuse_count)
		exit_with_error("no plugin was loaded at the address of the previous one");
}
