/* Copies and fills. Memory is written immediately; the queue then stalls for the modeled duration, after
 * which the transfer is logged. */
#include "simgpu.h"

void begin_transfer(struct queue *q, const char *op, u64 dst, u64 src, u64 bytes)
{
	u64 now = read_clock_ns(CLOCK_BOOTTIME);
	q->transfer = (struct transfer){
		.op = op,
		.src = src,
		.dst = dst,
		.bytes = bytes,
		.src_gpu = find_owner_gpu(src),
		.dst_gpu = find_owner_gpu(dst),
		.start = now,
		.deadline_ns =
			now + settings.delay_ns + (settings.mb_per_s ? bytes * 1000 / settings.mb_per_s : 0),
	};
}

/* Logs and retires the transfer of q, if any. Returns false until its modeled duration has elapsed. */
bool finish_transfer(struct queue *q)
{
	struct transfer *transfer = &q->transfer;
	if (!transfer->op)
		return true;
	u64 now = read_clock_ns(CLOCK_BOOTTIME);
	if (now < transfer->deadline_ns)
		return false;
	if (settings.log_fd >= 0)
		dprintf(settings.log_fd,
			"{\"pid\":%d,\"op\":\"%s\",\"gpu\":%d,\"queue\":%d,\"src\":%lu,\"dst\":%lu,"
			"\"src_gpu\":%d,\"dst_gpu\":%d,\"bytes\":%lu,\"start_ns\":%lu,\"end_ns\":%lu}\n",
			getpid(), transfer->op, q->gpu, q->id, transfer->src, transfer->dst,
			transfer->src_gpu, transfer->dst_gpu, transfer->bytes, transfer->start, now);
	transfer->op = NULL;
	return true;
}

static u8 *get_row_pointer(struct region region, struct extent extent, u64 y, u64 z)
{
	return translate_address(region.base + z * region.slice + y * region.pitch, extent.row_bytes);
}

void copy_region(struct queue *q, const char *op, struct region dst, struct region src, struct extent extent)
{
	begin_transfer(q, op, dst.base, src.base, extent.row_bytes * extent.rows * extent.slices);
	for (u64 z = 0; z < extent.slices; z++)
		for (u64 y = 0; y < extent.rows; y++)
			memmove(get_row_pointer(dst, extent, y, z), get_row_pointer(src, extent, y, z),
				extent.row_bytes);
}

void fill_region(struct queue *q, const char *op, struct region dst, struct extent extent,
		 struct pattern pattern)
{
	begin_transfer(q, op, dst.base, 0, extent.row_bytes * extent.rows * extent.slices);
	for (u64 z = 0; z < extent.slices; z++)
		for (u64 y = 0; y < extent.rows; y++) {
			u8 *row = get_row_pointer(dst, extent, y, z);
			for (u64 x = 0; x < extent.row_bytes; x++)
				row[x] = x < pattern.size ? ((const u8 *)pattern.bytes)[x]
							  : row[x - pattern.size];
		}
}

void copy_linear(struct queue *q, const char *op, u64 dst, u64 src, u64 bytes)
{
	copy_region(q, op, (struct region){.base = dst}, (struct region){.base = src},
		    (struct extent){bytes, 1, 1});
}

void fill_linear(struct queue *q, const char *op, u64 dst, u64 bytes, struct pattern pattern)
{
	fill_region(q, op, (struct region){.base = dst}, (struct extent){bytes, 1, 1}, pattern);
}
