/* Executes the AQL packets of compute queues. */
#include "simgpu.h"

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>

enum { PACKET_BYTES = 64, VENDOR_BARRIER_VALUE = 2 };

static int64_t load_signal_value(u64 handle)
{
	return LOAD(&((amd_signal_t *)translate_address(handle, sizeof(amd_signal_t)))->value);
}

static bool is_ready(const u64 *packet, u32 type, u32 vendor_format)
{
	if (type == HSA_PACKET_TYPE_BARRIER_AND || type == HSA_PACKET_TYPE_BARRIER_OR) {
		int dependency_count = 0, satisfied_count = 0;
		for (int i = 1; i <= 5; i++)
			if (packet[i])
				dependency_count++, satisfied_count += load_signal_value(packet[i]) == 0;
		return type == HSA_PACKET_TYPE_BARRIER_AND ? satisfied_count == dependency_count
							   : satisfied_count > 0;
	}
	if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC && vendor_format == VENDOR_BARRIER_VALUE && packet[1]) {
		/* signal, value, mask, condition */
		int64_t actual = load_signal_value(packet[1]) & packet[3], expected = packet[2];
		switch ((u32)packet[4]) {
		case HSA_SIGNAL_CONDITION_EQ:
			return actual == expected;
		case HSA_SIGNAL_CONDITION_NE:
			return actual != expected;
		case HSA_SIGNAL_CONDITION_LT:
			return actual < expected;
		default:
			return actual >= expected;
		}
	}
	return true; /* vendor format 1 is a PM4 cache flush */
}

static u64 *get_slot(const struct queue *q)
{
	return (u64 *)(q->ring + q->packet_index * PACKET_BYTES % q->size);
}

static bool start_packet(struct queue *q)
{
	if (q->packet_index >= LOAD(q->wptr))
		return false;
	/* If a slot keeps its previous header, only the doorbell shows that its packet has been written. */
	if (settings.header_invalidation == INVALIDATE_NEVER && q->packet_index >= LOAD(q->doorbell) + 1)
		return false;
	u64 *slot = get_slot(q);
	u32 header = LOAD((u32 *)slot), type = header & 0xff;
	if (type == HSA_PACKET_TYPE_INVALID || !is_ready(slot, type, header >> 16 & 0xff))
		return false;
	log_message(2, "aql q%d type=%u format=%u\n", q->id, type, type ? 0 : header >> 16 & 0xff);
	memcpy(q->packet, slot, PACKET_BYTES);
	q->start_ticks = read_gpu_ticks();
	if (settings.header_invalidation == INVALIDATE_AT_START ||
	    (settings.header_invalidation == INVALIDATE_AT_END && settings.early_read_index))
		STORE((u16 *)slot, HSA_PACKET_TYPE_INVALID);
	if (settings.early_read_index)
		STORE(q->rptr, q->packet_index + 1);
	if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
		hsa_kernel_dispatch_packet_t dispatch;
		memcpy(&dispatch, q->packet, sizeof dispatch);
		run_kernel(q, &dispatch);
	}
	return q->packet_started = true;
}

/* Returns the slot of the packet that has ended to the writer, unless start_packet has done so. */
static void release_slot(struct queue *q)
{
	if (settings.header_invalidation == INVALIDATE_AT_END && !settings.early_read_index)
		STORE((u16 *)get_slot(q), HSA_PACKET_TYPE_INVALID);
	q->packet_index++;
	if (!settings.read_index_lag_ns || settings.early_read_index)
		STORE(q->rptr, q->packet_index);
	else if (!q->read_index_deadline_ns)
		q->read_index_deadline_ns = read_clock_ns(CLOCK_BOOTTIME) + settings.read_index_lag_ns;
}

static void complete_signal(const struct queue *q, u64 completion)
{
	amd_signal_t *signal = translate_address(completion, sizeof *signal);
	amd_queue_t *descriptor = (void *)((u8 *)q->rptr - offsetof(amd_queue_t, read_dispatch_id));
	if (descriptor->queue_properties & AMD_QUEUE_PROPERTIES_ENABLE_PROFILING)
		signal->start_ts = q->start_ticks, signal->end_ts = read_gpu_ticks();
	u64 mailbox = signal->event_mailbox_ptr; /* the signal may be reused once it is decremented */
	u32 event = signal->event_id;
	__atomic_sub_fetch(&signal->value, 1, __ATOMIC_SEQ_CST);
	if (mailbox)
		update_event(event, EVENT_SET);
}

/* Starts or retires one AQL packet of q. The read and write pointers are packet indexes. */
bool step_aql(struct queue *q)
{
	if (q->read_index_deadline_ns && read_clock_ns(CLOCK_BOOTTIME) >= q->read_index_deadline_ns) {
		q->read_index_deadline_ns = 0;
		STORE(q->rptr, q->packet_index);
	}
	if (!q->packet_started)
		return start_packet(q);
	if (!finish_kernel(q))
		return false;
	q->packet_started = false;
	release_slot(q);
	if (q->packet[7])
		complete_signal(q, q->packet[7]);
	return true;
}

/* Replaces ROCr's function, with which HIP reserves slots before it writes their packets. The pause simulates
 * a preemption between the two, during which the slots hold the packets of the previous ring cycle. */
HOOK u64 hsa_queue_add_write_index_screlease(const hsa_queue_t *queue, u64 packet_count)
{
	u64 index = __atomic_fetch_add(&((amd_queue_t *)queue)->write_dispatch_id, packet_count,
				       __ATOMIC_SEQ_CST);
	if (settings.writer_pause_us && index % settings.writer_pause_period == 0)
		usleep(settings.writer_pause_us);
	return index;
}
