// A stub of librocprofiler-sdk-roctx. Like the real library, its exports jump through a dispatch table
// that the first call initializes, and it never reads a text.
#include <atomic>
#include <cstdint>
#include <new>

namespace
{

thread_local int nesting_level;

template <typename Object> Object *construct_static_object()
{
	alignas(Object) static char storage[sizeof(Object)];
	return new (storage) Object{};
}

void add_mark(const char *)
{
}

int push_range(const char *)
{
	return nesting_level++;
}

int pop_range()
{
	return nesting_level ? --nesting_level : -1;
}

uint64_t start_range(const char *)
{
	static auto *last_range_id = construct_static_object<std::atomic<uint64_t>>();
	return ++*last_range_id;
}

void stop_range(uint64_t)
{
}

struct dispatch_table {
	uint64_t size = sizeof(dispatch_table);
	void (*mark)(const char *) = add_mark;
	int (*push)(const char *) = push_range;
	int (*pop)() = pop_range;
	uint64_t (*start)(const char *) = start_range;
	void (*stop)(uint64_t) = stop_range;
};

const dispatch_table *get_table()
{
	static dispatch_table *table = construct_static_object<dispatch_table>();
	return table;
}

} // namespace

extern "C" void roctxMarkA(const char *text)
{
	get_table()->mark(text);
}

extern "C" int roctxRangePushA(const char *text)
{
	return get_table()->push(text);
}

extern "C" int roctxRangePop()
{
	return get_table()->pop();
}

extern "C" uint64_t roctxRangeStartA(const char *text)
{
	return get_table()->start(text);
}

extern "C" void roctxRangeStop(uint64_t range_id)
{
	get_table()->stop(range_id);
}
