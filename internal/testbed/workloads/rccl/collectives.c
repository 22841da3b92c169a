/* collectives SCENARIO [CALL_COUNT] runs RCCL on two GPUs, in a new network namespace. The scenarios are:
 *
 *   gpus       One process owns both ranks. After "ready", it calls every function, captures and replays a
 *              graph, uses a communicator of one rank, and makes a failing call. After "burst", it makes
 *              CALL_COUNT empty calls that it does not log, and then one more that it does.
 *   processes  Each rank is a child process. After "initialized", they create a communicator, call every
 *              function, and split it. Rank 1 skips the second of the three collectives on the new
 * communicator.
 *
 * The label of a logged call is "COMMUNICATOR RANK RANK_COUNT PEER DATA_TYPE CALLER". */
#include "../support/gpu.h"
#include "../support/network.h"

#include <pthread.h>
#include <rccl/rccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANK_COUNT = 2, BUFFER_BYTES = 1 << 20, NO_PEER = -1 };

struct rank {
	ncclComm_t communicator;
	const char *communicator_name;
	int index, rank_count;
	hipStream_t stream;
	char *input, *output;
	bool is_capturing;
};

/* Calls function with the given arguments, the communicator and the stream, and evaluates to the status. */
#define LOG_RCCL_CALL(rank, byte_count, type_name, peer, function, ...)                                      \
	({                                                                                                   \
		char label[128];                                                                             \
		snprintf(label, sizeof label, "%s %d %d %d %s %s", (rank)->communicator_name, (rank)->index, \
			 (rank)->rank_count, peer, type_name, __func__);                                     \
		struct call call = with_stream(                                                              \
			(struct call){"collective", label, byte_count, .captured = (rank)->is_capturing},    \
			(rank)->stream);                                                                     \
		LOG_CALL(&call, function, __VA_ARGS__, (rank)->communicator, (rank)->stream);                \
	})

#define CALLER __attribute__((noipa)) static void

CALLER reduce_gradients(struct rank *rank)
{
	MUST(LOG_RCCL_CALL(rank, 4 * 1001, "float32", NO_PEER, ncclAllReduce, rank->input, rank->output, 1001,
			   ncclFloat32, ncclSum));
}

CALLER call_reductions(struct rank *rank)
{
	char *input = rank->input, *output = rank->output;
	MUST(LOG_RCCL_CALL(rank, 2 * 1002, "bfloat16", NO_PEER, ncclReduceScatter, input, output, 1002,
			   ncclBfloat16, ncclSum));
	MUST(LOG_RCCL_CALL(rank, 8 * 1003, "float64", 1, ncclReduce, input, output, 1003, ncclFloat64,
			   ncclMax, 1));
	MUST(LOG_RCCL_CALL(rank, 0, "float32", NO_PEER, ncclAllReduce, input, output, 0, ncclFloat32,
			   ncclSum));
}

CALLER call_broadcasts(struct rank *rank)
{
	char *input = rank->input, *output = rank->output;
	MUST(LOG_RCCL_CALL(rank, 2 * 1004, "float16", NO_PEER, ncclAllGather, input, output, 1004,
			   ncclFloat16));
	MUST(LOG_RCCL_CALL(rank, 1005, "int8", 1, ncclBroadcast, input, output, 1005, ncclInt8, 1));
	MUST(LOG_RCCL_CALL(rank, 1006, "uint8", 0, ncclBcast, output, 1006, ncclUint8, 0));
}

/* RCCL implements these by calling its own ncclSend and ncclRecv. */
CALLER call_exchanges(struct rank *rank)
{
	char *input = rank->input, *output = rank->output;
	size_t send_count = 100 + rank->index, offsets[RANK_COUNT] = {0, 1000};
	size_t send_counts[RANK_COUNT] = {send_count, send_count}, receive_counts[RANK_COUNT] = {100, 101};
	MUST(LOG_RCCL_CALL(rank, 4 * 1007, "int32", 1, ncclGather, input, output, 1007, ncclInt32, 1));
	MUST(LOG_RCCL_CALL(rank, 4 * 1008, "uint32", 0, ncclScatter, input, output, 1008, ncclUint32, 0));
	MUST(LOG_RCCL_CALL(rank, 8 * 1009, "int64", NO_PEER, ncclAllToAll, input, output, 1009, ncclInt64));
	MUST(LOG_RCCL_CALL(rank, 8 * RANK_COUNT * send_count, "uint64", NO_PEER, ncclAllToAllv, input,
			   send_counts, offsets, output, receive_counts, offsets, ncclUint64));
}

CALLER exchange_with_peer(struct rank *rank)
{
	int peer = 1 - rank->index;
	MUST(LOG_RCCL_CALL(rank, 1010 + rank->index, "float8e4m3", peer, ncclSend, rank->input,
			   1010 + rank->index, ncclFloat8e4m3, peer));
	MUST(LOG_RCCL_CALL(rank, 1010 + peer, "float8e4m3", peer, ncclRecv, rank->output, 1010 + peer,
			   ncclFloat8e4m3, peer));
}

CALLER call_with_invalid_root(struct rank *rank)
{
	MUST(!LOG_RCCL_CALL(rank, 1011, "int8", 5, ncclBcast, rank->output, 1011, ncclInt8, 5));
}

CALLER destroy_communicator(struct rank *rank)
{
	MUST(ncclCommDestroy(rank->communicator));
}

/* Runs step for each of local_count ranks in one group, and waits for the streams. */
CALLER run_group(void (*step)(struct rank *), struct rank *ranks, int local_count)
{
	MUST(ncclGroupStart());
	for (int i = 0; i < local_count; i++)
		step(&ranks[i]);
	MUST(ncclGroupEnd());
	for (int i = 0; i < local_count && !ranks[i].is_capturing; i++)
		MUST(hipStreamSynchronize(ranks[i].stream));
}

CALLER call_every_function(struct rank *ranks, int local_count)
{
	void (*steps[])(struct rank *) = {reduce_gradients, call_reductions,	call_broadcasts,
					  call_exchanges,   exchange_with_peer, exchange_with_peer};
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
		run_group(steps[i], ranks, local_count);
}

static struct rank allocate_rank(int index)
{
	struct rank rank = {.communicator_name = "world", .index = index, .rank_count = RANK_COUNT};
	MUST(hipSetDevice(index));
	MUST(hipMalloc((void **)&rank.input, BUFFER_BYTES));
	MUST(hipMalloc((void **)&rank.output, BUFFER_BYTES));
	MUST(hipStreamCreateWithFlags(&rank.stream, hipStreamNonBlocking));
	return rank;
}

/* On a communicator of one rank, a collective is a hipMemcpyAsync. */
CALLER use_single_rank(struct rank rank)
{
	hipGraph_t graph;
	hipGraphExec_t executable;
	MUST(hipSetDevice(0));
	MUST(ncclCommInitAll(&rank.communicator, 1, NULL));
	rank.communicator_name = "single", rank.rank_count = 1;
	reduce_gradients(&rank);

	MUST(hipStreamBeginCapture(rank.stream, hipStreamCaptureModeRelaxed));
	rank.is_capturing = true;
	reduce_gradients(&rank);
	rank.is_capturing = false;
	MUST(hipStreamEndCapture(rank.stream, &graph));
	MUST(hipGraphInstantiate(&executable, graph, NULL, NULL, 0));
	MUST(hipGraphLaunch(executable, rank.stream));
	MUST(hipStreamSynchronize(rank.stream));
	call_with_invalid_root(&rank);
}

CALLER run_gpus(long burst_count)
{
	struct rank ranks[RANK_COUNT] = {allocate_rank(0), allocate_rank(1)};
	ncclComm_t communicators[RANK_COUNT];
	MUST(ncclCommInitAll(communicators, RANK_COUNT, NULL));
	for (int i = 0; i < RANK_COUNT; i++)
		ranks[i].communicator = communicators[i];
	run_group(reduce_gradients, ranks, RANK_COUNT);
	pause_if_requested("ready");
	call_every_function(ranks, RANK_COUNT);
	use_single_rank(ranks[0]);

	pause_if_requested("burst");
	for (long i = 0; i < burst_count; i++)
		MUST(ncclAllReduce(ranks->input, ranks->output, 0, ncclFloat32, ncclSum, ranks->communicator,
				   ranks->stream));
	pause_if_requested("drain");
	run_group(reduce_gradients, ranks, RANK_COUNT);
}

struct rendezvous {
	pthread_barrier_t barrier; /* of the ranks and their parent */
	ncclUniqueId id;
};

CALLER run_rank(int index, struct rendezvous *shared)
{
	struct rank world = allocate_rank(index), split = world;
	if (index == 0)
		MUST(ncclGetUniqueId(&shared->id));
	pthread_barrier_wait(&shared->barrier);
	pthread_barrier_wait(&shared->barrier);
	MUST(ncclCommInitRank(&world.communicator, RANK_COUNT, shared->id, index));
	reduce_gradients(&world);
	call_every_function(&world, 1);

	/* The key reverses the ranks. */
	split.communicator_name = "split", split.index = 1 - index;
	MUST(ncclCommSplit(world.communicator, 0, split.index, &split.communicator, NULL));
	for (int step = 0; step < 3; step++)
		if (step != 1 || split.index != 1)
			reduce_gradients(&split);
	MUST(hipStreamSynchronize(split.stream));
	destroy_communicator(&split);
	destroy_communicator(&world);
}

static void run_processes(void)
{
	struct rendezvous *shared =
		mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t attributes;
	MUST(shared == MAP_FAILED || pthread_barrierattr_init(&attributes) ||
	     pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
	MUST(pthread_barrier_init(&shared->barrier, &attributes, RANK_COUNT + 1));
	for (int i = 0; i < RANK_COUNT; i++) {
		pid_t pid = fork();
		MUST(pid < 0);
		if (!pid) {
			run_rank(i, shared);
			exit(0);
		}
	}
	pthread_barrier_wait(&shared->barrier);
	pause_if_requested("initialized");
	pthread_barrier_wait(&shared->barrier);
	for (int status; wait(&status) > 0;)
		MUST(status);
}

int main(int argc, char **argv)
{
	enter_network_namespace();
	if (argc > 1 && !strcmp(argv[1], "gpus"))
		run_gpus(argc > 2 ? atol(argv[2]) : 0);
	else if (argc > 1 && !strcmp(argv[1], "processes"))
		run_processes();
	else
		exit_with_error("usage: collectives gpus [CALL_COUNT] | processes");
	pause_if_requested("done");
}
