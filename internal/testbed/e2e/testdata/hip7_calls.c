/* hip7_calls [ROUNDS] calls each function of hip7.h in every round, after a pause at "ready". */
#include "batch.h"
#include "hip7.h"

#include <stdlib.h>

enum { BATCH_SIZE = 5, HOST_TO_HOST = 0 };

static char src_buffer[1 << 16], dst_buffer[1 << 16];
static void *const stream = (void *)0x5000;
static const struct endpoint src = {src_buffer, "pageable"}, dst = {dst_buffer, "pageable"};

#define CALL(role, bytes, ...) (&(struct call){role, "main;run_round", bytes, __VA_ARGS__})
#define ON_STREAM .has_stream = true, .stream = stream

/* HIP takes the width in bytes, regardless of the size of the value. */
#define CALL_FILLS(name)                                                                                     \
	MUST(LOG_CALL(CALL("fill", 12 * 13, dst), name, dst_buffer, 256, 7, 12, 13));                        \
	MUST(LOG_CALL(CALL("fill", 20 * 19, dst, ON_STREAM), name##Async, dst_buffer, 256, 7, 20, 19, stream))

__attribute__((noipa)) static void run_round(void)
{
	MUST(LOG_CALL(CALL("copy", 1009, dst, src, "HtoH"), hipMemcpy, dst_buffer, src_buffer, 1009,
		      HOST_TO_HOST));
	MUST(LOG_CALL(CALL("copy", 1013, .src = src, "HtoH"), hipMemcpy, NULL, src_buffer, 1013,
		      HOST_TO_HOST) != STATUS_EXCEPTION);

	void *dsts[BATCH_SIZE], *srcs[BATCH_SIZE];
	size_t sizes[BATCH_SIZE], total_bytes = 0, failed_index;
	struct batch_copy copies_3d[BATCH_SIZE];
	for (size_t i = 0; i < BATCH_SIZE; i++) {
		dsts[i] = dst_buffer + i;
		srcs[i] = src_buffer + i;
		total_bytes += sizes[i] = i + 1;
		copies_3d[i] = (struct batch_copy){
			{OPERAND_POINTER, srcs[i]}, {OPERAND_POINTER, dsts[i]}, {sizes[i], 2, 3}};
	}
	struct call *batch = CALL("batch", total_bytes, ON_STREAM);
	MUST(LOG_CALL(batch, hipMemcpyBatchAsync, dsts, srcs, sizes, BATCH_SIZE, NULL, NULL, 0, &failed_index,
		      stream));
	for (size_t i = 0; i < BATCH_SIZE; i++)
		log_batch_element(batch, offset_endpoint(dst, i), offset_endpoint(src, i), sizes[i]);
	batch->bytes = total_bytes * 2 * 3;
	MUST(LOG_CALL(batch, hipMemcpy3DBatchAsync, BATCH_SIZE, copies_3d, &failed_index, 0, stream));
	for (size_t i = 0; i < BATCH_SIZE; i++)
		log_batch_element(batch, offset_endpoint(dst, i), offset_endpoint(src, i), sizes[i] * 2 * 3);
	batch->bytes = 2 * 3;
	MUST(LOG_CALL(batch, hipMemcpy3DWithAttributesAsync, copies_3d, 0, stream));
	log_batch_element(batch, dst, src, 2 * 3);
	batch->bytes = 2 * 1021;
	MUST(LOG_CALL(batch, hipMemcpyWithAttributesAsync, dst_buffer, src_buffer, 1021,
		      &(struct attributes){.flags = FLAG_SWAP}, stream));
	log_batch_element(batch, dst, src, 1021);
	log_batch_element(batch, src, dst, 1021);

	/* Elements 0 and 1 are plain, 2 is a swap, and 3 and 4 have an indirect source. */
	struct extended_attributes attributes[] = {
		{}, {{.flags = FLAG_SWAP}}, {{.flags = FLAG_INDIRECT_SRC}}};
	size_t indices[] = {0, 2, 3}, swap_sizes[BATCH_SIZE] = {[2] = sizes[2]};
	batch->bytes = total_bytes + sizes[2];
	MUST(LOG_CALL(batch, hipExtMemcpyBatchAsync, dsts, srcs, sizes, swap_sizes, NULL, NULL, BATCH_SIZE,
		      attributes, indices, 3, stream));
	for (size_t i = 0; i < BATCH_SIZE; i++) {
		log_batch_element(batch, offset_endpoint(dst, i),
				  i < 3 ? offset_endpoint(src, i) : (struct endpoint){}, sizes[i]);
		if (i == 2)
			log_batch_element(batch, offset_endpoint(src, i), offset_endpoint(dst, i), sizes[i]);
	}
	swap_sizes[2]--;
	batch->bytes_hidden = true;
	MUST(LOG_CALL(batch, hipExtMemcpyBatchAsync, dsts, srcs, sizes, swap_sizes, NULL, NULL, BATCH_SIZE,
		      attributes, indices, 3, stream));

	/* The context records the event again, so the wait for it does not bound the copies above. */
	void *const context = (void *)0x6000, *const event = (void *)0x7000;
	MUST(hipEventRecord(event, stream));
	MUST(hipExecutionCtxRecordEvent(context, event));
	MUST(hipEventSynchronize(event));
	MUST(hipExecutionCtxSynchronize(context));

	struct peer_copy peer = {{.memory = {src_buffer}, .device = 1}, {.memory = {dst_buffer}}, {5, 7, 11}};
	MUST(LOG_CALL(CALL("copy", 5 * 7 * 11, dst, src, "DtoD"), hipMemcpy3DPeer, &peer));
	MUST(LOG_CALL(CALL("copy", 5 * 7 * 11, dst, src, "DtoD", ON_STREAM), hipMemcpy3DPeerAsync, &peer,
		      stream));

	CALL_FILLS(hipMemsetD2D8);
	CALL_FILLS(hipMemsetD2D16);
	CALL_FILLS(hipMemsetD2D32);

	struct location gpu = {1, 0};
	MUST(LOG_CALL(CALL("prefetch", 1019, dst, ON_STREAM), hipMemPrefetchAsync_v2, dst_buffer, 1019, gpu,
		      0, stream));
	MUST(LOG_CALL(CALL("prefetch", total_bytes, ON_STREAM), hipMemPrefetchBatchAsync, dsts, sizes,
		      BATCH_SIZE, &gpu, &(size_t){0}, 1, 0, stream));
}

int main(int argc, char **argv)
{
	for (int round_count = argc > 1 ? atoi(argv[1]) : 1; round_count > 0; round_count--) {
		pause_if_requested("ready");
		run_round();
	}
	pause_if_requested("done");
}
