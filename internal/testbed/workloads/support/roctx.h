/* Loads a ROCTx library at run time, so that a program needs neither its header nor a link to it. */
#pragma once

#include <dlfcn.h>
#include <err.h>
#include <stdint.h>

struct roctx {
	void (*add_mark)(const char *);
	int (*push_range)(const char *), (*pop_range)(void);
	uint64_t (*start_range)(const char *);
	void (*stop_range)(uint64_t);
};

/* Returns the functions of the library at path, or exits with status 1. */
static inline struct roctx load_roctx(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	if (!library)
		errx(1, "dlopen: %s", dlerror());
	return (struct roctx){dlsym(library, "roctxMarkA"), dlsym(library, "roctxRangePushA"),
			      dlsym(library, "roctxRangePop"), dlsym(library, "roctxRangeStartA"),
			      dlsym(library, "roctxRangeStop")};
}
