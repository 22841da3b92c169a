// A stub of rocprofiler-sdk, which PyTorch loads even when it is not profiling. It replaces every slot
// of HIP's and HSA's dispatch tables with a wrapper that adds two frames before the original function.
//
// HSA_TOOLS_LIB makes hsa_init load it. PROFILER_TABLES has "hip", "hsa" or both. If PROFILER_POINT names a
// pause point, the tables are wrapped when the workload resumes there, and otherwise in hsa_init.
//
// Compile with -mgeneral-regs-only, so that the wrappers preserve floating-point arguments.

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <err.h>
#include <initializer_list>
#include <utility>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace
{

constexpr size_t max_slots = 1024;

struct stack_arguments {
	long words[24];
};

using function = long (*)(long, long, long, long, long, long, stack_arguments);

function originals[max_slots];
size_t slot_count;

template <size_t index>
__attribute__((noinline)) long call_original(long a, long b, long c, long d, long e, long f,
					     stack_arguments args)
{
	return originals[index](a, b, c, d, e, f, args);
}

template <size_t index> long wrap_call(long a, long b, long c, long d, long e, long f, stack_arguments args)
{
	return call_original<index>(a, b, c, d, e, f, args);
}

template <size_t... indexes> function get_wrapper(size_t index, std::index_sequence<indexes...>)
{
	static const function wrappers[] = {wrap_call<indexes>...};

	return wrappers[index];
}

// Wraps the slots of table, which has table_size bytes and begins with a header of header_size bytes.
void wrap_table(void *table, size_t header_size, size_t table_size)
{
	function *slots = static_cast<function *>(table);

	for (size_t i = header_size / sizeof(function); i < table_size / sizeof(function); i++) {
		if (slot_count == max_slots)
			errx(1, "the dispatch tables have more than %zu slots", max_slots);
		originals[slot_count] = slots[i];
		slots[i] = get_wrapper(slot_count++, std::make_index_sequence<max_slots>());
	}
}

// Returns HIP's table, which begins with its size. The first call in an export is to the table's getter.
size_t *get_hip_table(void *hip)
{
	constexpr int call_opcode = 0xe8, call_size = 5, max_prologue_size = 64;
	void *code = dlsym(hip, "hipDeviceSynchronize");
	char *call = code ? static_cast<char *>(memchr(code, call_opcode, max_prologue_size)) : nullptr;
	int32_t displacement;

	if (!call)
		errx(1, "cannot find the getter of HIP's dispatch table");
	memcpy(&displacement, call + 1, sizeof(displacement));
	return reinterpret_cast<size_t *(*)()>(call + call_size + displacement)();
}

// The header of each of HSA's tables.
struct hsa_table {
	uint32_t major_version, size, step_version, reserved;
};

struct hsa_tables {
	hsa_table header;
	hsa_table *core, *amd_extension;
} *hsa;

void wrap_tables()
{
	const char *tables = getenv("PROFILER_TABLES");
	void *hip = dlopen("libamdhip64.so.7", RTLD_LAZY | RTLD_NOLOAD);

	if (hip && strstr(tables, "hip")) {
		size_t *table = get_hip_table(hip);

		wrap_table(table, sizeof(*table), *table);
	}
	if (strstr(tables, "hsa"))
		for (hsa_table *table : {hsa->core, hsa->amd_extension})
			wrap_table(table, sizeof(*table), table->size);
}

} // namespace

EXPORT bool OnLoad(hsa_tables *tables)
{
	hsa = tables;
	if (!*getenv("PROFILER_POINT"))
		wrap_tables();
	// RTLD_GLOBAL lets the workload find on_resume.
	return dlopen(getenv("HSA_TOOLS_LIB"), RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

EXPORT void on_resume(const char *point)
{
	if (!strcmp(point, getenv("PROFILER_POINT")))
		wrap_tables();
}
