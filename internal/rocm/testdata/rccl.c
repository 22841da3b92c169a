/* A stub of RCCL's communicator and the functions from which its layout is derived. */
#include <stdint.h>
#include <stdio.h>

struct communicator {
	char channels[CHANNEL_BYTES];
	uint64_t hash;
	int rank;
#ifdef SEPARATE_RANK_COUNT
	int device;
#endif
	int rank_count;
};

static __attribute__((noipa)) int check_communicator(const struct communicator *communicator)
{
	return !communicator;
}

int ncclCommUserRank(const struct communicator *communicator, int *rank)
{
	if (check_communicator(communicator))
		return 4;
	*rank = communicator->rank;
	return 0;
}

int ncclCommCount(const struct communicator *communicator, int *rank_count)
{
	if (check_communicator(communicator))
		return 4;
	*rank_count = communicator->rank_count;
	return 0;
}

int ncclCommInitRank(struct communicator *communicator, uint64_t id)
{
#ifndef WITHOUT_HASH
	communicator->hash = id * 33;
#endif
	return printf("comm %p commId 0x%llx - Init START", (void *)communicator, (unsigned long long)id) < 0;
}

int ncclAllReduce(void)
{
	return 0;
}
