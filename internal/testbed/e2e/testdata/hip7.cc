// A stub of HIP 7 that copies nothing. As in HIP, each export calls through a dispatch table that the first
// call fills, inside a try block.
#include "hip7.h"

static_assert(sizeof(peer_copy) == 168 && sizeof(batch_copy) == 112);
static_assert(sizeof(attributes) == 24 && sizeof(extended_attributes) == 56);

// If it is set, every function calls it and returns its result.
__attribute__((visibility("default"))) int (*stub_hook)();

namespace
{
[[gnu::noinline]] int run_hook(volatile char *buffer, bool is_valid)
{
	if (!is_valid)
		throw 1;
	return buffer[0] = stub_hook ? stub_hook() : 0;
}

template <typename First, typename... Rest> bool is_first_set(First first, Rest...)
{
	return first;
}

#define IMPLEMENT(name, parameters, arguments)                                                               \
	[[gnu::noinline]] int name##_body parameters                                                         \
	{                                                                                                    \
		char buffer[200];                                                                            \
		return run_hook(buffer, is_first_set arguments);                                             \
	}
FUNCTIONS(IMPLEMENT)
} // namespace

struct Table {
	size_t size;
#define SLOT(name, parameters, arguments) int(*name) parameters;
	FUNCTIONS(SLOT)
};

[[gnu::noinline]] void fill_table(Table *table)
{
	table->size = sizeof *table;
#define FILL(name, parameters, arguments) table->name = name##_body;
	FUNCTIONS(FILL)
}

[[gnu::noinline]] const Table *get_dispatch_table()
{
	static Table table;
	static const Table *filled_table = (fill_table(&table), &table);
	return filled_table;
}

#define WRAP(name, parameters, arguments)                                                                    \
	int name parameters                                                                                  \
	try {                                                                                                \
		return get_dispatch_table()->name arguments;                                                 \
	} catch (...) {                                                                                      \
		return STATUS_EXCEPTION;                                                                     \
	}
FUNCTIONS(WRAP)
