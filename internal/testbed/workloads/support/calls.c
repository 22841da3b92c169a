#include "gpu.h"

const char *get_kind_name(hipMemcpyKind kind)
{
	static const char *const names[] = {"HtoH", "HtoD", "DtoH", "DtoD", "default"};
	return kind < ARRAY_SIZE(names) ? names[kind] : "invalid";
}

struct call describe_copy(const char *label, struct endpoint dst, struct endpoint src, size_t bytes,
			  hipMemcpyKind kind)
{
	return (struct call){"copy", label, bytes, dst, src, .kind = get_kind_name(kind)};
}

struct call with_stream(struct call call, hipStream_t stream)
{
	call.has_stream = true;
	call.stream = stream;
	return call;
}

void wait_for_stream(hipStream_t stream)
{
	struct call wait = with_stream((struct call){.role = "wait"}, stream);
	MUST(LOG_CALL(&wait, hipStreamSynchronize, stream));
}

void wait_for_device(void)
{
	struct call wait = {.role = "wait"};
	MUST(LOG_CALL(&wait, hipDeviceSynchronize));
}
