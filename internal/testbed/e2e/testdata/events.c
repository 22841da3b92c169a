/* Each copy is followed by an event and a wait for it. Its label names what happens to the event between
 * the two. */
#include "../../workloads/support/gpu.h"

typedef int module_launch(hipFunction_t, int, int, int, int, int, int, size_t, hipStream_t, void **, void **,
			  hipEvent_t start, hipEvent_t stop, int flags);
module_launch launch_module __asm__(
	"_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j");

static struct endpoint src, dst;
static hipStream_t stream;

static void enqueue_copy(const char *label)
{
	static size_t bytes = 100;
	MUST(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
	struct call call = with_stream(describe_copy(label, dst, src, bytes++, D2D), stream);
	MUST(LOG_CALL(&call, hipMemcpyAsync, dst.address, src.address, call.bytes, D2D, stream));
}

static void wait_for_event(hipEvent_t event)
{
	MUST(LOG_CALL(&(struct call){.role = "wait"}, hipEventSynchronize, event));
}

int main(void)
{
	hipEvent_t event, other_event, other_gpu_event;
	hipGraph_t graph;
	hipGraphNode_t node;
	hipGraphExec_t executable;
	hipStream_t other_stream;
	dim3 unit_size = {1, 1, 1};

	MUST(hipSetDevice(1));
	MUST(hipEventCreate(&other_gpu_event));
	MUST(hipSetDevice(0));
	src = allocate_buffer("device", 0, 4096);
	dst = allocate_buffer("device", 0, 4096);
	MUST(hipEventCreate(&event));
	MUST(hipEventCreate(&other_event));
	MUST(hipStreamCreateWithFlags(&other_stream, hipStreamNonBlocking));
	MUST(hipGraphCreate(&graph, 0));
	MUST(hipGraphAddEventRecordNode(&node, graph, NULL, 0, event));
	MUST(hipGraphInstantiate(&executable, graph, NULL, NULL, 0));
	pause_if_requested("ready");

	/* There are no kernels, so the launches fail. roctap sees only their arguments. */
	enqueue_copy("is unchanged");
	MUST(hipEventRecord(event, stream));
	MUST(!launch_module(NULL, 1, 1, 1, 1, 1, 1, 0, other_stream, NULL, NULL, NULL, other_event, 0));
	wait_for_event(event);

	enqueue_copy("starts a kernel");
	MUST(hipEventRecord(event, stream));
	MUST(!hipExtLaunchKernel(NULL, unit_size, unit_size, NULL, 0, other_stream, event, NULL, 0));
	wait_for_event(event);

	enqueue_copy("stops a kernel");
	MUST(hipEventRecord(event, stream));
	MUST(!launch_module(NULL, 1, 1, 1, 1, 1, 1, 0, other_stream, NULL, NULL, NULL, event, 0));
	wait_for_event(event);

	enqueue_copy("is in a graph");
	MUST(hipEventRecord(event, stream));
	struct call launch = with_stream((struct call){"graph launch"}, other_stream);
	MUST(LOG_CALL(&launch, hipGraphLaunch, executable, other_stream));
	wait_for_event(event);

	enqueue_copy("belongs to another GPU");
	MUST(!hipEventRecord(other_gpu_event, stream));
	wait_for_event(other_gpu_event);

	enqueue_copy("is captured");
	MUST(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed));
	MUST(hipEventRecord(event, stream));
	MUST(hipStreamEndCapture(stream, &graph));
	wait_for_event(event);

	pause_if_requested("done");
	MUST(hipDeviceSynchronize());
}
