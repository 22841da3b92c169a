/* Timed kernels. The simulator derives their durations from their arguments, and a GPU runs the loop below.
 * With -DIMAGE=a or b this is a module; otherwise it is linked into the workload. It needs no HIP header. */

#define KERNEL __attribute__((global)) void
#define PARAMETERS unsigned long magic, unsigned long duration_ns, volatile unsigned *release_flag

__attribute__((device, always_inline)) static void spin_until_done(unsigned long duration_ns,
								   volatile unsigned *release_flag)
{
	enum { TICK_NS = 10 };
	unsigned long deadline = __builtin_readsteadycounter() + duration_ns / TICK_NS;
	while (__builtin_readsteadycounter() < deadline || (release_flag && !*release_flag))
		;
}

#define DEFINE_KERNEL(name)                                                                                  \
	KERNEL name(PARAMETERS)                                                                              \
	{                                                                                                    \
		spin_until_done(duration_ns, release_flag);                                                  \
	}

/* The compiler's host stubs call this function. */
struct dim3 {
	unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void *handle, dim3 grid, dim3 block, void **arguments,
			       unsigned long shared_bytes, void *stream);

#ifdef IMAGE

#define PASTE(prefix, image, suffix) prefix##image##suffix
#define NAME(prefix, image, suffix) PASTE(prefix, image, suffix)

extern "C" DEFINE_KERNEL(NAME(module_, IMAGE, _matmul)) extern "C" DEFINE_KERNEL(NAME(module_, IMAGE,
										      _softmax))

#else

extern "C" DEFINE_KERNEL(attention_forward) extern "C" DEFINE_KERNEL(layer_norm) namespace model
{
	template <typename Element, int TILE_SIZE> DEFINE_KERNEL(gemm)
}

extern "C" const void *find_kernel_handle(const char *symbol)
{
	if (!__builtin_strcmp(symbol, "attention_forward"))
		return (const void *)attention_forward;
	if (!__builtin_strcmp(symbol, "layer_norm"))
		return (const void *)layer_norm;
	if (!__builtin_strcmp(symbol, "_ZN5model4gemmIfLi128EEEvmmPVj"))
		return (const void *)model::gemm<float, 128>;
	return nullptr;
}

#endif
