// throw [MODE] exits the real hipMemcpy without returning, from an operator new that it calls. After each
// interruption it copies from a deeper, a similar or a shallower frame.
//
//   throw    a std::bad_alloc that the caller catches (the default)
//   longjmp  a jump to the caller
//   cancel   the cancellation of the thread
//   switch   a switch to another stack, where other copies are made before the call is resumed
#include "support/gpu.h"

#include <csetjmp>
#include <cstdlib>
#include <new>
#include <pthread.h>
#include <string>
#include <ucontext.h>
#include <utility>

static thread_local void (*on_next_new)();

void *operator new(std::size_t bytes)
{
	// The runtime's small allocations are made under locks, which a jump would leave held.
	if (bytes >= 128 && on_next_new)
		std::exchange(on_next_new, nullptr)();
	if (void *p = std::malloc(bytes ? bytes : 1))
		return p;
	throw std::bad_alloc();
}

void operator delete(void *p) noexcept
{
	std::free(p);
}

void operator delete(void *p, std::size_t) noexcept
{
	std::free(p);
}

namespace
{
constexpr size_t buffer_bytes = 1 << 16;
endpoint host, device;
size_t bytes = 1000; // incremented by each call
call interrupted_call;

[[gnu::noipa]] void copy_to_device(const char *label, call *record, void (*interruption)() = nullptr)
{
	*record = describe_copy(label, device, host, ++bytes, H2D);
	on_next_new = interruption;
	MUST(LOG_CALL(record, hipMemcpy, device.address, host.address, record->bytes, H2D));
	if (on_next_new)
		exit_with_error("hipMemcpy did not call operator new");
}

[[gnu::noipa]] void copy_at_depth(int depth, const char *label, void (*interruption)() = nullptr)
{
	call record;
	if (depth)
		copy_at_depth(depth - 1, label, interruption);
	else
		copy_to_device(label, interruption ? &interrupted_call : &record, interruption);
}

// Recursion depths. Copies at depth deep run below every frame of the interrupted call.
constexpr int shallow = 0, middle = 20, deep = 400;

void log_abandoned_call(void * = nullptr)
{
	interrupted_call.abandoned = true;
	end_call(&interrupted_call, 0);
}

// A tracer could misclassify the first call after an interruption as nested, so each depth is tested first
// once.
void interrupt_and_copy(void (*interrupt)())
{
	for (int depth : {deep, middle, shallow}) {
		interrupt();
		copy_at_depth(depth, "after");
		copy_at_depth(middle, "after");
	}
}

void interrupt_by_exception()
{
	try {
		copy_at_depth(middle, "interrupted", [] { throw std::bad_alloc(); });
	} catch (const std::bad_alloc &) {
		log_abandoned_call();
	}
}

void interrupt_by_longjmp()
{
	static std::jmp_buf caller;
	if (setjmp(caller))
		log_abandoned_call();
	else
		copy_at_depth(middle, "interrupted", [] { std::longjmp(caller, 1); });
}

void *run_canceled_thread(void *)
{
	copy_at_depth(middle, "before");
	pthread_cleanup_push(log_abandoned_call, nullptr);
	copy_at_depth(middle, "interrupted", [] {
		pthread_cancel(pthread_self());
		pthread_testcancel();
	});
	pthread_cleanup_pop(false);
	return nullptr;
}

void interrupt_by_cancellation()
{
	pthread_t thread;
	void *result;
	MUST(pthread_create(&thread, nullptr, run_canceled_thread, nullptr));
	MUST(pthread_join(thread, &result));
	MUST(result != PTHREAD_CANCELED);
}

ucontext_t main_context, fiber_context;

void run_fiber(void (*body)())
{
	static char stack[1 << 20];
	MUST(getcontext(&fiber_context));
	fiber_context.uc_stack = {stack, 0, sizeof stack};
	fiber_context.uc_link = &main_context;
	makecontext(&fiber_context, body, 0);
	MUST(swapcontext(&main_context, &fiber_context));
}

// The fiber's stack is at a lower address than the main stack. A call is suspended on each stack in turn.
void interrupt_by_stack_switch()
{
	copy_at_depth(middle, "suspended", [] { run_fiber([] { copy_at_depth(middle, "interleaved"); }); });

	run_fiber([] {
		copy_at_depth(middle, "suspended", [] { MUST(swapcontext(&fiber_context, &main_context)); });
	});
	copy_at_depth(middle, "interleaved");
	MUST(swapcontext(&main_context, &fiber_context));
}
} // namespace

int main(int argc, char **argv)
{
	std::string mode = argc > 1 ? argv[1] : "throw";
	host = allocate_buffer("pinned", 0, buffer_bytes);
	device = allocate_buffer("device", 0, buffer_bytes);
	pause_if_requested("ready");

	copy_at_depth(middle, "before"); // the first copy allocates while it holds the runtime's locks
	if (mode == "throw")
		interrupt_and_copy(interrupt_by_exception);
	else if (mode == "longjmp")
		interrupt_and_copy(interrupt_by_longjmp);
	else if (mode == "cancel")
		interrupt_and_copy(interrupt_by_cancellation);
	else if (mode == "switch")
		interrupt_and_copy(interrupt_by_stack_switch);
	else
		exit_with_error("unknown mode \"%s\"", mode.c_str());
	pause_if_requested("done");
}
