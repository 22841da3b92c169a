/* Executes the SDMA packets of the copy engines, in the gfx9 layout. */
#include "simgpu.h"

#include <hsa/amd_hsa_signal.h>

enum { NOP = 0, COPY = 1, FENCE = 5, TRAP = 6, POLL = 8, ATOMIC = 10, FILL = 11, TIMESTAMP = 13 };
enum { COPY_LINEAR = 0, COPY_WINDOW = 4, POLL_EQUAL = 3, ATOMIC_ADD64 = 47 };

static u64 decode_u64(const u32 *words)
{
	return words[0] | (u64)words[1] << 32;
}

/* Decodes one endpoint of a window copy: address, x|y, z|pitch, slice, in elements of 1 << shift bytes. */
static struct region decode_window(const u32 *words, u32 shift)
{
	struct region region = {decode_u64(words), ((words[3] >> 13) + 1ull) << shift,
				((words[4] & 0xfffffff) + 1ull) << shift};
	region.base += ((words[2] & 0x3fff) << shift) + (words[2] >> 16 & 0x3fff) * region.pitch +
		       (words[3] & 0x7ff) * region.slice;
	return region;
}

static u32 run_copy(struct queue *q, const u32 *words)
{
	u32 shift = words[0] >> 29;
	switch (words[0] >> 8 & 0xff) {
	case COPY_LINEAR:
		copy_linear(q, "sdma_copy", decode_u64(words + 5), decode_u64(words + 3),
			    (words[1] & 0x3fffffff) + 1ull);
		return 7;
	case COPY_WINDOW:
		copy_region(q, "sdma_rect", decode_window(words + 6, shift), decode_window(words + 1, shift),
			    (struct extent){((words[11] & 0x3fff) + 1ull) << shift,
					    (words[11] >> 16 & 0x3fff) + 1, (words[12] & 0x7ff) + 1});
		return 13;
	}
	abort_with_error("unknown SDMA copy %#x\n", words[0]);
}

static bool is_poll_satisfied(const u32 *words)
{
	if (!(words[0] >> 31)) /* a register access, which flushes a cache */
		return true;
	if ((words[0] >> 28 & 7) != POLL_EQUAL)
		abort_with_error("unknown SDMA poll %#x\n", words[0]);
	return (LOAD((u32 *)translate_address(decode_u64(words + 1), 4)) & words[4]) == words[3];
}

/*
 * Writes the GPU clock to address, which is inside a signal. With SIMGPU_SHARED_TIMESTAMPS it uses ROCm
 * 10.3's offsets, the fields shared with kernel dispatches. That release clears them at submission.
 */
static void write_timestamp(u64 address)
{
	enum { SIGNAL_BYTES = 128, SDMA_START_OFFSET = 64 };
	u64 offset = address % SIGNAL_BYTES, *field = translate_address(address, sizeof *field);
	if (settings.shared_timestamps) {
		amd_signal_t *signal = translate_address(address - offset, sizeof *signal);
		STORE(&signal->end_ts, 0);
		field = offset == SDMA_START_OFFSET ? &signal->start_ts : &signal->end_ts;
	}
	STORE(field, read_gpu_ticks());
}

/* Executes one packet. Returns its length in 32-bit words, or 0 if it is blocked. */
static u32 run_packet(struct queue *q, const u32 *words)
{
	switch (words[0] & 0xff) {
	case NOP: /* also the padding at the end of the ring */
		return 1 + (words[0] >> 16 & 0x3fff);
	case COPY:
		return run_copy(q, words);
	case FENCE:
		STORE((u32 *)translate_address(decode_u64(words + 1), 4), words[3]);
		return 4;
	case TRAP:
		update_event(words[1] & 0xfffffff, EVENT_SET);
		return 2;
	case POLL:
		return is_poll_satisfied(words) ? 6 : 0;
	case ATOMIC:
		if (words[0] >> 25 != ATOMIC_ADD64)
			break;
		__atomic_add_fetch((u64 *)translate_address(decode_u64(words + 1), 8), decode_u64(words + 3),
				   __ATOMIC_SEQ_CST);
		return 8;
	case FILL:
		fill_linear(q, "sdma_fill", decode_u64(words + 1), (words[4] & 0x3ffffc) + 4ull,
			    (struct pattern){words + 3, 4});
		return 5;
	case TIMESTAMP:
		write_timestamp(decode_u64(words + 1));
		return 3;
	}
	abort_with_error("unknown SDMA packet %#x\n", words[0]);
}

/* The doorbell and the read pointer are byte counts that never wrap. */
bool step_sdma(struct queue *q)
{
	u64 read_offset = *q->rptr;
	if (read_offset >= LOAD(q->doorbell))
		return false;
	const u32 *packet = (u32 *)(q->ring + read_offset % q->size);
	u32 word_count = run_packet(q, packet);
	if (!word_count)
		return false;
	log_message(2, "sdma q%d header=%#x\n", q->id, packet[0]);
	STORE(q->rptr, read_offset + 4 * word_count);
	return true;
}
