// A library with the code patterns of AMD's own HIP builds: clang, no stack protector, and the last error in
// a thread_local variable that clang_hip_tls.cc defines. The first argument, from 0 to 7, selects the path.

#include <cstdio>
#include <new>
#include <stdexcept>

#include "clang_hip.h"

#define EXPORT extern "C" __attribute__((visibility("default"), noinline))
#define INTERNAL __attribute__((noinline))
#define INLINE inline __attribute__((always_inline))

extern "C" {
// Incremented by each do_work call, so that a test can detect an exit that is hit too early.
__attribute__((visibility("default"))) volatile int progress;
}

INTERNAL int do_work(long path)
{
	progress = progress + 1;
	if (path == 7)
		throw std::bad_alloc();
	return path & 1 ? static_cast<int>(path) : 0;
}

void (*volatile exit_callback)(volatile char *) = [](volatile char *) { do_work(0); };
volatile int callback_id;

// Runs a profiler's callback at the end of a call. Without one, a conditional jump leads to the epilogue.
struct callback_scope {
	volatile char trace_data[1500];
	bool enabled;

	INLINE ~callback_scope()
	{
		if (enabled) {
			exit_callback(trace_data);
			callback_id = 0;
		}
	}
};

INTERNAL void begin_callback(callback_scope *scope, long path)
{
	scope->enabled = path & 4;
}

template <int tag> INTERNAL int copy_memory(long path, long, long, long, long)
{
	callback_scope scope;

	tls.call_count++;
	if (path == 2) {
		tls.last_error = 100 + tag;
		do_work(0);
		return tls.last_error;
	}
	begin_callback(&scope, path);
	tls.last_error = do_work(tag == 0 || path != 7 ? path : 0);
	do_work(0);
	return tls.last_error;
}

EXPORT dispatch_table *get_dispatch_table();

INTERNAL dispatch_table *load_table()
{
	static dispatch_table table;

	table.copy = copy_memory<0>;
	table.copy_async = copy_memory<1>;
	return &table;
}

INTERNAL dispatch_table *get_table()
{
	static dispatch_table *table = load_table();

	return table;
}

dispatch_table *get_dispatch_table()
{
	return get_table();
}

volatile int log_level;

#define LOG(text)                                                                                            \
	if (log_level > 0)                                                                                   \
	fprintf(stderr, "%s:%d: %d %d %d %s\n", __FILE__, __LINE__, progress, log_level, callback_id, text)

// Its inlined body makes an export larger than 1 KiB.
INLINE int handle_exception()
{
	try {
		throw;
	} catch (const std::bad_alloc &e) {
		LOG("out of memory");
		LOG(e.what());
		return 2;
	} catch (const std::range_error &e) {
		LOG("range error");
		LOG(e.what());
		return 3;
	} catch (const std::runtime_error &e) {
		LOG("runtime error");
		LOG(e.what());
		return 4;
	} catch (const std::logic_error &e) {
		LOG("logic error");
		LOG(e.what());
		return 5;
	} catch (const std::exception &e) {
		LOG("exception");
		LOG(e.what());
		return 6;
	} catch (...) {
		LOG("unknown exception");
		return 999;
	}
}

// The form of an export in ROCm 7.11 and later.
EXPORT int hipMemcpy(long path, long src, long size, long kind)
{
	try {
		return get_table()->copy(path, src, size, kind, 0);
	} catch (...) {
		return handle_exception();
	}
}

// The form of an export in ROCm 7.2.4 and earlier.
EXPORT int hipMemcpyAsync(long path, long src, long size, long kind, long stream)
{
	return get_table()->copy_async(path, src, size, kind, stream);
}
