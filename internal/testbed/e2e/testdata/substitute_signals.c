/*
 * A preloaded library that handles asynchronous copies as rocprofiler-sdk's copy tracing does: it enables
 * timestamps, submits each copy with a new signal, and on completion decrements the caller's signal and
 * destroys its own. If REUSE_SIGNALS is set, it first overwrites its signal's timestamps, as a kernel
 * dispatch that reused the signal would.
 */
#include <dlfcn.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_ext_amd.h>
#include <stdlib.h>

#define MUST(call) ((call) ? abort() : (void)0)

struct substitution {
	hsa_signal_t original, substitute;
};

static bool complete_copy(hsa_signal_value_t value, void *argument)
{
	struct substitution *s = argument;
	amd_signal_t *original = (void *)s->original.handle, *substitute = (void *)s->substitute.handle;
	original->start_ts = substitute->start_ts;
	original->end_ts = substitute->end_ts;

	if (getenv("REUSE_SIGNALS")) {
		uint64_t *sdma_ticks = (uint64_t *)(substitute + 1);
		uint64_t end_ticks = sdma_ticks[4] ?: substitute->end_ts;
		sdma_ticks[0] = sdma_ticks[4] = 0;
		substitute->start_ts = end_ticks + 1;
		substitute->end_ts = end_ticks + 2;
	}
	hsa_signal_subtract_screlease(s->original, 1);
	MUST(hsa_signal_destroy(s->substitute));
	free(s);
	return false;
}

static hsa_signal_t create_substitute(hsa_signal_t original)
{
	struct substitution *s = malloc(sizeof *s);
	s->original = original;
	MUST(hsa_amd_profiling_async_copy_enable(true));
	MUST(hsa_signal_create(1, 0, NULL, &s->substitute));
	MUST(hsa_amd_signal_async_handler(s->substitute, HSA_SIGNAL_CONDITION_LT, 1, complete_copy, s));
	return s->substitute;
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void *dst, hsa_agent_t dst_agent, const void *src,
						 hsa_agent_t src_agent, size_t bytes,
						 uint32_t dependency_count, const hsa_signal_t *dependencies,
						 hsa_signal_t signal, hsa_amd_sdma_engine_id_t engine,
						 bool force_sdma)
{
	__typeof__(&hsa_amd_memory_async_copy_on_engine) submit = dlsym(RTLD_NEXT, __func__);
	return submit(dst, dst_agent, src, src_agent, bytes, dependency_count, dependencies,
		      create_substitute(signal), engine, force_sdma);
}
