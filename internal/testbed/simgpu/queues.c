/* The queues, and the single thread that simulates every engine. */
#include "simgpu.h"

#include <signal.h>
#include <sys/prctl.h>

enum { MAX_QUEUES = 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue queues[MAX_QUEUES];
int queue_limit;

/* Ringing a doorbell is a plain store, so the engine thread polls the queues. */
static void *run_engine(void *unused)
{
	(void)unused;
	prctl(PR_SET_NAME, "simgpu");
	prctl(PR_SET_TIMERSLACK, 1000);
	for (;;) {
		bool has_progressed = false;
		pthread_mutex_lock(&lock);
		for (struct queue *q = queues; q < queues + queue_limit; q++)
			while (q->in_use && finish_transfer(q) && (q->aql ? step_aql(q) : step_sdma(q)))
				has_progressed = true;
		pthread_mutex_unlock(&lock);
		if (!has_progressed)
			nanosleep(&(struct timespec){settings.idle_ns / 1000000000,
						     settings.idle_ns % 1000000000},
				  NULL);
	}
	return NULL;
}

static void start_engine(void)
{
	sigset_t all_signals, previous_mask;
	pthread_t thread;
	sigfillset(&all_signals);
	pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
	if (pthread_create(&thread, NULL, run_engine, NULL))
		abort_with_error("pthread_create failed for the engine thread\n");
	pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
	pthread_detach(thread);
}

int create_queue(struct kfd_ioctl_create_queue_args *args)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int gpu = find_gpu_index(args->gpu_id), id = 0;
	if (gpu < 0 || args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE)
		return EINVAL;
	if (args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL) {
		relocate_memory(args->ring_base_address, args->ring_size, gpu, settings.ring_placement);
		relocate_memory(args->read_pointer_address, 8, gpu, settings.descriptor_placement);
	}
	pthread_once(&once, start_engine);
	pthread_mutex_lock(&lock);
	while (id < MAX_QUEUES && queues[id].in_use)
		id++;
	if (id < MAX_QUEUES) {
		args->queue_id = id;
		args->doorbell_offset = DOORBELL_PAGE(gpu) + id * 8;
		queues[id] = (struct queue){
			.in_use = true,
			.aql = args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
			.id = id,
			.gpu = gpu,
			.ring = translate_address(args->ring_base_address, args->ring_size),
			.size = args->ring_size,
			.rptr = translate_address(args->read_pointer_address, 8),
			.wptr = translate_address(args->write_pointer_address, 8),
			.doorbell = (u64 *)(machine.gpu_mapping + args->doorbell_offset),
		};
		*queues[id].doorbell = queues[id].aql ? -1 : 0; /* for AQL, the index of the last packet */
		if (id >= queue_limit)
			queue_limit = id + 1;
	}
	pthread_mutex_unlock(&lock);
	log_message(1, "queue q%d gpu=%d type=%u ring=%u\n", id, gpu, args->queue_type, args->ring_size);
	return id < MAX_QUEUES ? 0 : ENOMEM;
}

int destroy_queue(u32 id)
{
	if (id >= MAX_QUEUES)
		return EINVAL;
	pthread_mutex_lock(&lock);
	queues[id].in_use = false;
	pthread_mutex_unlock(&lock);
	return 0;
}
