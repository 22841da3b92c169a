/* libraries LIBRARY... loads each LIBRARY, a copy of link.c. After the pause point "ready", libLLVM, a
 * dependency of ROCm, calls each one, which calls back to make a copy. */
#include "gpu.h"

#include <dlfcn.h>

static struct endpoint src, dst;

static void copy_on_host(void)
{
	struct call call = describe_copy("link", dst, src, 64, H2H);
	MUST(LOG_CALL(&call, hipMemcpy, dst.address, src.address, call.bytes, H2H));
}

static void invoke_callback(void *call_back)
{
	((void (*)(void (*)(void)))call_back)(copy_on_host);
}

static void *resolve_symbol(const char *path, const char *name)
{
	void *library = dlopen(path, RTLD_NOW), *function = library ? dlsym(library, name) : NULL;
	if (!function)
		exit_with_error("%s", dlerror());
	return function;
}

int main(int argc, char **argv)
{
	const char *comgr = "libamd_comgr.so"; /* links libLLVM; HIP 7 loads it with RTLD_LOCAL */
	void (*add_handler)(void (*)(void *), void *) =
		resolve_symbol(comgr, "_ZN4llvm3sys16AddSignalHandlerEPFvPvES1_");
	void (*run_handlers)(void) = resolve_symbol(comgr, "_ZN4llvm3sys17RunSignalHandlersEv");
	void *callbacks[argc];
	for (int i = 1; i < argc; i++)
		callbacks[i] = resolve_symbol(argv[i], "call_back");
	src = allocate_buffer("pageable", 0, 64);
	dst = allocate_buffer("pageable", 0, 64);
	MUST(hipMemcpy(dst.address, src.address, 64, H2H));
	pause_if_requested("ready");

	for (int i = 1; i < argc; i++) {
		add_handler(invoke_callback, callbacks[i]);
		run_handlers();
	}
}
