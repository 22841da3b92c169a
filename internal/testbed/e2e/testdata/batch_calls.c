/* batch_calls MODE calls ROCm 7.2's batch copies or file copies on two GPUs. MODE is mixed, failures, sizes,
 * oversized or files. */
#include "batch.h"
#include "gpu.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFER_SIZE = 16 << 20, MAX_ELEMENTS = 16384, STALE_INDEX = 1 };

struct element {
	struct endpoint dst, src;
	size_t bytes;
};

static struct endpoint pinned, pageable, device, other, peer;
static hipStream_t stream;
static struct element elements[MAX_ELEMENTS + 2];
static size_t element_count, failed_index;

static void add_element(struct endpoint dst, struct endpoint src, size_t offset, size_t bytes)
{
	elements[element_count++] =
		(struct element){offset_endpoint(dst, offset), offset_endpoint(src, offset), bytes};
}

static struct call describe_batch(void)
{
	struct call batch = with_stream(
		(struct call){"batch", "main", .bytes_hidden = element_count > MAX_ELEMENTS}, stream);
	for (size_t i = 0; i < element_count; i++)
		batch.bytes += elements[i].bytes;
	return batch;
}

/* Logs the first enqueued_count elements, and empties the list. */
static void finish_batch(const struct call *batch, int status, size_t enqueued_count)
{
	if ((status == 0) != (enqueued_count == element_count))
		exit_with_error("%s of %zu elements returned %d", batch->function, element_count, status);
	for (size_t i = 0; i < enqueued_count && !batch->bytes_hidden; i++)
		log_batch_element(batch, elements[i].dst, elements[i].src, elements[i].bytes);
	element_count = 0;
	wait_for_stream(stream);
}

static void copy_linear_batch(size_t enqueued_count, size_t attribute_count)
{
	static void *dsts[ARRAY_SIZE(elements)], *srcs[ARRAY_SIZE(elements)];
	static size_t sizes[ARRAY_SIZE(elements)];
	hipMemcpyAttributes attributes = {hipMemcpySrcAccessOrderStream};
	for (size_t i = 0; i < element_count; i++) {
		dsts[i] = elements[i].dst.address;
		srcs[i] = elements[i].src.address;
		sizes[i] = elements[i].bytes;
	}
	struct call batch = describe_batch();
	int status = LOG_CALL(&batch, hipMemcpyBatchAsync, dsts, srcs, sizes, element_count, &attributes,
			      &(size_t){0}, attribute_count, &failed_index, stream);
	finish_batch(&batch, status, enqueued_count);
}

/* Each element is two rows. */
static void copy_3d_batch(size_t enqueued_count, unsigned flags)
{
	static hipMemcpy3DBatchOp operations[ARRAY_SIZE(elements)];
	for (size_t i = 0; i < element_count; i++)
		operations[i] = (hipMemcpy3DBatchOp){
			.src = {hipMemcpyOperandTypePointer, {.ptr = {elements[i].src.address}}},
			.dst = {hipMemcpyOperandTypePointer, {.ptr = {elements[i].dst.address}}},
			.extent = {elements[i].bytes / 2, 2, 1},
			.srcAccessOrder = hipMemcpySrcAccessOrderStream,
		};
	struct call batch = describe_batch();
	int status = LOG_CALL(&batch, hipMemcpy3DBatchAsync, element_count, operations, &failed_index, flags,
			      stream);
	finish_batch(&batch, status, enqueued_count);
}

static void add_mixed_elements(size_t bytes)
{
	const struct endpoint routes[][2] = {{device, pinned},	 {pinned, peer},   {peer, pinned},
					     {device, pageable}, {pageable, peer}, {other, device},
					     {peer, device},	 {pinned, device}};
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++)
		add_element(routes[i][0], routes[i][1], i * (BUFFER_SIZE / ARRAY_SIZE(routes)),
			    bytes + 8 * i);
}

static void copy_mixed_batches(void)
{
	add_mixed_elements(100000);
	copy_linear_batch(element_count, 0);
	add_mixed_elements(1500000);
	copy_linear_batch(element_count, 0);
	add_mixed_elements(64);
	copy_linear_batch(element_count, 0);
	add_mixed_elements(200000);
	copy_3d_batch(element_count, 0);
}

static void add_elements_with_invalid_third(void)
{
	add_element(device, pinned, 0, 100000);
	add_element(pinned, peer, 1 << 20, 100008);
	add_element((struct endpoint){0}, pinned, 0, 100016);
	add_element(other, device, 0, 100024);
}

static void copy_failing_batches(void)
{
	/* The second call of each pair stores the same failed_index as the first. */
	for (int i = 0; i < 2; i++) {
		add_elements_with_invalid_third();
		copy_linear_batch(2, 0);
	}
	for (int i = 0; i < 2; i++) {
		add_elements_with_invalid_third();
		copy_3d_batch(2, 0);
	}
	add_element(device, pinned, 0, 0);
	add_element(device, pinned, 0, 8);
	copy_linear_batch(0, 0);

	/* HIP rejects attributes and flags before it stores an index. */
	failed_index = STALE_INDEX;
	add_mixed_elements(64);
	copy_linear_batch(0, 1);
	add_mixed_elements(64);
	copy_3d_batch(0, 1);

	/* It also rejects a null list. */
	add_element(device, pinned, 0, 64);
	add_element(device, pinned, 0, 64);
	struct call batch = describe_batch();
	int status = LOG_CALL(&batch, hipMemcpyBatchAsync, NULL, ((void *[]){pinned.address, pinned.address}),
			      ((size_t[]){64, 64}), 2, NULL, NULL, 0, &failed_index, stream);
	finish_batch(&batch, status, 0);
}

/* The batch fails after it has enqueued more elements than the tracer lists. */
static void copy_oversized_failing_batch(void)
{
	for (size_t i = 0; i <= MAX_ELEMENTS; i++)
		add_element(offset_endpoint(pageable, 1 << 20), pageable, i, 1);
	add_element((struct endpoint){0}, pageable, 0, 1);
	copy_linear_batch(MAX_ELEMENTS + 1, 0);
}

static void copy_batches_of_every_length(void)
{
	const size_t lengths[] = {1, 4096, MAX_ELEMENTS, MAX_ELEMENTS + 1};
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		const struct endpoint routes[][2] = {{device, pinned}, {pinned, peer}, {other, device}};
		size_t route_count = lengths[i] > 4096 ? 0 : ARRAY_SIZE(routes);
		for (size_t j = 0; j < lengths[i]; j++)
			if (route_count)
				add_element(routes[j % route_count][0], routes[j % route_count][1], 0,
					    20000 + j);
			else /* the simulator is slow, and the CPU copies these */
				add_element(offset_endpoint(pageable, 1 << 20), pageable, j, 1 + j % 100);
		copy_linear_batch(element_count, 0);
	}
}

static void copy_files(void)
{
	enum { FILE_SIZE = 1 << 20, SHORT_READ_SIZE = 4096 };
	const struct endpoint file = {NULL, "file"};
	hsa_amd_ais_file_handle_t handle = {.fd = fileno(tmpfile())};
	uint64_t io_bytes;
	int status;

	MUST(LOG_CALL((&(struct call){"copy", "main", FILE_SIZE, file, peer, "DtoF"}), hsa_amd_ais_file_write,
		      handle, peer.address, FILE_SIZE, 0, &io_bytes, &status));
	MUST(LOG_CALL((&(struct call){"copy", "main", SHORT_READ_SIZE, device, file, "FtoD"}),
		      hsa_amd_ais_file_read, handle, device.address, FILE_SIZE, FILE_SIZE - SHORT_READ_SIZE,
		      &io_bytes, &status));
	MUST(io_bytes != SHORT_READ_SIZE);
	MUST(LOG_CALL((&(struct call){"copy", "main", .bytes_hidden = true}), hsa_amd_ais_file_read, handle,
		      device.address, FILE_SIZE, 0, NULL, NULL));

	/* hipFile resolves the function with hipGetProcAddress. */
	int (*read_file)(hsa_amd_ais_file_handle_t, void *, uint64_t, int64_t, uint64_t *, int *);
	MUST(hipGetProcAddress("hipAmdFileRead", (void **)&read_file, 702, 0, NULL));
	struct call call = {"copy", "main", FILE_SIZE / 2, device, file, "FtoD"};
	begin_call(&call, "hsa_amd_ais_file_read");
	MUST(end_call(&call, read_file(handle, device.address, FILE_SIZE / 2, 0, &io_bytes, &status)));

	handle.fd = open("/dev/null", O_WRONLY);
	MUST(!LOG_CALL((&(struct call){"copy", "main", 512, device, file, "FtoD"}), hsa_amd_ais_file_read,
		       handle, device.address, 512, 0, &io_bytes, &status));
}

int main(int argc, char **argv)
{
	const char *mode = argc == 2 ? argv[1] : "";
	peer = allocate_buffer("device", 1, BUFFER_SIZE);
	device = allocate_buffer("device", 0, BUFFER_SIZE);
	other = allocate_buffer("device", 0, BUFFER_SIZE);
	pinned = allocate_buffer("pinned", 0, BUFFER_SIZE);
	pageable = allocate_buffer("pageable", 0, BUFFER_SIZE);
	MUST(hipStreamCreate(&stream));
	MUST(hipMemcpy(other.address, device.address, 8, D2D)); /* HIP uploads its kernels */
	MUST(hipMemcpy(pageable.address, peer.address, 8, D2H));
	pause_if_requested("ready");
	if (!strcmp(mode, "mixed"))
		copy_mixed_batches();
	else if (!strcmp(mode, "failures"))
		copy_failing_batches();
	else if (!strcmp(mode, "sizes"))
		copy_batches_of_every_length();
	else if (!strcmp(mode, "oversized"))
		copy_oversized_failing_batch();
	else if (!strcmp(mode, "files"))
		copy_files();
	else
		exit_with_error("unknown mode \"%s\"", mode);
	pause_if_requested("done");
}
