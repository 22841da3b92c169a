/* KFD events, which an interrupt sets to wake a waiting thread. */
#include "simgpu.h"

enum { MAX_EVENTS = 32768, SIGNAL_SLOTS = 4096 };

static struct event {
	bool in_use, auto_reset, set;
	u32 type, waiter_count;
	u64 age;
} events[MAX_EVENTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t event_changed = PTHREAD_COND_INITIALIZER;

int create_event(struct kfd_ioctl_create_event_args *args)
{
	/* A signal event's id is also its slot in the runtime's event page. */
	bool has_slot =
		args->event_type == KFD_IOC_EVENT_SIGNAL || args->event_type == KFD_IOC_EVENT_DEBUG_EVENT;
	u32 id = has_slot ? 1 : SIGNAL_SLOTS, id_limit = has_slot ? SIGNAL_SLOTS : MAX_EVENTS;
	pthread_mutex_lock(&lock);
	while (id < id_limit && (events[id].in_use || events[id].waiter_count))
		id++;
	if (id < id_limit)
		events[id] = (struct event){
			.in_use = true, .auto_reset = args->auto_reset, .type = args->event_type, .age = 1};
	pthread_mutex_unlock(&lock);
	if (id == id_limit)
		return ENOSPC;
	args->event_id = args->event_trigger_data = args->event_slot_index = id;
	/* The page is mapped only if there is no GPU, but the offset must always be non-zero. */
	args->event_page_offset = has_slot ? EVENT_PAGE : 0;
	return 0;
}

int update_event(u32 id, enum event_update change)
{
	if (id >= MAX_EVENTS)
		return EINVAL;
	struct event *event = &events[id];
	pthread_mutex_lock(&lock);
	int err = event->in_use ? 0 : EINVAL;
	event->set = change == EVENT_SET && (!event->auto_reset || !event->waiter_count);
	event->age += change != EVENT_RESET;
	if (change == EVENT_DESTROY)
		event->in_use = false;
	if (event->waiter_count)
		pthread_cond_broadcast(&event_changed);
	pthread_mutex_unlock(&lock);
	return err;
}

int wait_events(struct kfd_ioctl_wait_events_args *args)
{
	struct kfd_event_data *event_data = (void *)args->events_ptr;
	u32 event_count = args->num_events;
	u64 initial_ages[event_count + 1],
		deadline = read_clock_ns(CLOCK_MONOTONIC) + args->timeout * 1000000ull;
	struct timespec abs_timeout = {deadline / 1000000000, deadline % 1000000000};
	for (u32 i = 0; i < event_count; i++)
		if (event_data[i].event_id >= MAX_EVENTS)
			return EINVAL;

	pthread_mutex_lock(&lock);
	for (u32 i = 0; i < event_count; i++) {
		struct event *event = &events[event_data[i].event_id];
		/* Since KFD 1.14, a signal event's data begins with the last age that the caller observed. */
		u64 last_age = 0;
		if (event->type == KFD_IOC_EVENT_SIGNAL)
			memcpy(&last_age, &event_data[i], sizeof last_age);
		initial_ages[i] = event->set || (last_age && last_age != event->age) ? 0 : event->age;
		event->set &= !event->auto_reset;
		event->waiter_count++;
	}
	bool is_satisfied, has_timed_out = args->timeout == 0;
	for (;;) {
		u32 signaled_count = 0;
		for (u32 i = 0; i < event_count; i++)
			signaled_count += events[event_data[i].event_id].age != initial_ages[i];
		is_satisfied = args->wait_for_all ? signaled_count == event_count : signaled_count > 0;
		if (is_satisfied || has_timed_out)
			break;
		if (args->timeout == UINT32_MAX)
			pthread_cond_wait(&event_changed, &lock);
		else
			has_timed_out =
				pthread_cond_clockwait(&event_changed, &lock, CLOCK_MONOTONIC, &abs_timeout);
	}
	for (u32 i = 0; i < event_count; i++) {
		struct event *event = &events[event_data[i].event_id];
		event->waiter_count--;
		if (is_satisfied && event->type == KFD_IOC_EVENT_SIGNAL && event->age != initial_ages[i])
			memcpy(&event_data[i], &event->age, sizeof event->age);
	}
	pthread_mutex_unlock(&lock);
	args->wait_result = is_satisfied ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
	return 0;
}
