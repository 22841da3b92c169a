// A library with one export for each way in which a call can return. The first argument, from 0 to 7, selects
// the path.

#define EXPORT extern "C" __attribute__((visibility("default"), noinline))
#define INTERNAL __attribute__((noinline))

extern "C" int imported_abs(long) asm("abs");

extern "C" {
// Incremented by each do_work call, so that a test can detect an exit that is hit too early.
__attribute__((visibility("default"))) volatile int progress;
}

INTERNAL int do_work(long n)
{
	progress = progress + 1;
	return static_cast<int>(n) * 1000 + progress;
}

INTERNAL int do_work_in_buffer(volatile char *buffer, long n)
{
	buffer[0] = 1;
	return do_work(n);
}

INTERNAL int do_work_or_throw(long n)
{
	if (n == 7)
		throw progress;
	return do_work(n);
}

INTERNAL __attribute__((cold)) int report_error(long n)
{
	return -do_work(n);
}

// Like the implementations of ROCm's exports, this has a large frame and an array that enables the stack
// protector.
template <int tag> INTERNAL int run_operation(long path, long b, long c, long d, long e, long f)
{
	char buffer[200];

	if (path == 0)
		return tag;
	int status = do_work_in_buffer(buffer, path + b + c + d + e + f);
	if (path == 1)
		return status;
	do_work_or_throw(tag < 10 ? 0 : path);
	return status + tag;
}

EXPORT int constant()
{
	return -3;
}

EXPORT int self_contained(long path, long b)
{
	char buffer[100];

	if (do_work_in_buffer(buffer, path) < 2000)
		return 1;
	int status = do_work(b);
	if (path & 1)
		do_work(0);
	return status;
}

EXPORT int ends_with_work(long path)
{
	do_work(path);
	do_work(path);
	return 0;
}

EXPORT int loops_first(long path)
{
	char buffer[8];

	while (do_work_in_buffer(buffer, 0) % 3) {
	}
	return progress;
}

EXPORT int with_cold_part(long path)
{
	int status = do_work(path);

	if (__builtin_expect(path > 4, 0))
		return report_error(status) + report_error(path);
	return status;
}

EXPORT int with_switch(long path)
{
	int status = do_work(path);

	switch (path) {
	case 0:
		status += do_work(9);
		break;
	case 1:
		status = 5;
		[[fallthrough]];
	case 2:
		break;
	case 3:
		return do_work(3) ^ status;
	case 4:
		status -= do_work(status);
		[[fallthrough]];
	case 5:
		status++;
		break;
	case 6:
		return 66;
	default:
		return report_error(path) + 1;
	}
	return status;
}

EXPORT int realigned(long path, long b, long c, long d, long e, long f, long on_stack)
{
	alignas(64) char fixed[64];
	char *variable = static_cast<char *>(__builtin_alloca(path + 16));

	return do_work_in_buffer(fixed, on_stack) + do_work_in_buffer(variable, path);
}

EXPORT int jumps_to_internal(long path, long b, long c, long d, long e, long f)
{
	return run_operation<1>(path, b, c, d, e, f);
}

EXPORT int jumps_to_export(long path, long b)
{
	return path & 1 ? self_contained(path, b) : do_work(path) + 1;
}

EXPORT int jumps_to_import(long path)
{
	return imported_abs(path);
}

// Returns the result of call from inside a try block, as hsa_memory_copy does.
#define RETURN_IN_TRY(call)                                                                                  \
	try {                                                                                                \
		return call;                                                                                 \
	} catch (...) {                                                                                      \
		return report_error(7);                                                                      \
	}

EXPORT int forwards_result(long path, long b, long c, long d, long e, long f)
{
	RETURN_IN_TRY(run_operation<10>(path, b, c, d, e, f));
}

// The next two exports have the same callee and frame size, but only the first returns when the callee does.
EXPORT int shares_callee(long path, long b, long c, long d, long e, long f)
{
	RETURN_IN_TRY(run_operation<11>(path, b, c, d, e, f));
}

EXPORT int continues_after_callee(long path, long b, long c, long d, long e, long f)
{
	RETURN_IN_TRY((run_operation<11>(path, b, c, d, e, f), do_work(1)));
}

struct table {
	unsigned long size;
	int (*plain)(long, long, long, long, long, long);
	int (*throwing)(long, long, long, long, long, long);
};

INTERNAL void init_table(table *t)
{
	t->size = sizeof(*t);
	t->plain = run_operation<2>;
	t->throwing = run_operation<12>;
}

INTERNAL table *load_table()
{
	static table t;

	init_table(&t);
	return &t;
}

INTERNAL const table *get_table()
{
	static const table *t = load_table();

	return t;
}

// HIP 6.1 and later initializes its dispatch table during the first call.
EXPORT int wrapper(long path, long b, long c, long d, long e, long f)
{
	return get_table()->plain(path, b, c, d, e, f);
}

// Later HIP versions also catch exceptions, which prevents the tail jump.
EXPORT int catching_wrapper(long path, long b, long c, long d, long e, long f)
{
	RETURN_IN_TRY(get_table()->throwing(path, b, c, d, e, f));
}

// HSA initializes its dispatch table at load time.
table stub_table, *stub_table_pointer;

__attribute__((constructor)) void init_stub_table()
{
	stub_table.plain = run_operation<3>;
	stub_table_pointer = &stub_table;
}

EXPORT int stub(long path, long b, long c, long d, long e, long f)
{
	return stub_table_pointer->plain(path, b, c, d, e, f);
}
