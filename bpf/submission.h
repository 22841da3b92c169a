/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The agents and signals of an asynchronous HSA copy, from which user space tracks its completion. */
#pragma once

#include "operand.h"
#include "signal_memory.h"
#include "stack.h"

#define MAX_NODES 1024
#define HSA_AMD_SDMA_ENGINE_0 1

struct submission_layout {
	struct operand src_agent, dst_agent, dependency_count, dependencies, signal, engine;
};

enum __attribute__((packed)) agent_kind { AGENT_UNKNOWN, AGENT_GPU, AGENT_CPU };

struct agent {
	__u16 node; /* counts only the nodes that the process can open */
	enum agent_kind kind;
};

/* The copy engine writes the ticks, and only while the runtime has profiling on. */
struct signal_state {
	__s64 value;
	__u64 start_ticks;
	__u64 end_ticks;
	bool shared_ticks;	   /* they may be a kernel's or a barrier's, which write the same fields */
	enum signal_memory memory; /* unless it is host memory, the rest is zero */
};

struct submission {
	struct agent src_agent, dst_agent;
	__u64 dependency; /* the last signal that the copy waits for, or UNREADABLE */
	__u64 signal;
	struct signal_state state; /* before the call, so the ticks are those of its previous use */
	enum signal_memory dependency_memory;
	bool may_be_rejected; /* see may_reject_engine */
};

/* A thread mostly copies between the same two agents, with signals from the same few mappings. */
struct agent_cache {
	__u64 handles[2];
	struct agent agents[2];
	struct signal_mapping_cache signal_mappings;
};

/*
 * The start of the runtime's object behind an hsa_signal_t. From ROCm 10.3 the copy engine writes the shared
 * ticks, and the SDMA ticks are always zero.
 */
struct hsa_signal {
	__u64 kind;
	__s64 value;
	__u64 event[2];
	__u64 shared_start_ticks, shared_end_ticks;
	__u64 reserved[2];
	__u64 sdma_start_ticks;
	__u64 core_signal, check, padding;
	__u64 sdma_end_ticks;
};

/* Reads the signal at handle, which must be known to be in host memory. */
static __always_inline int read_host_signal(__u64 handle, struct signal_state *state)
{
	struct hsa_signal signal;

	if (bpf_probe_read_user(&signal, sizeof(signal), (void *)handle))
		return -1;
	state->value = signal.value;
	state->shared_ticks = !signal.sdma_end_ticks;
	state->start_ticks = state->shared_ticks ? signal.shared_start_ticks : signal.sdma_start_ticks;
	state->end_ticks = state->shared_ticks ? signal.shared_end_ticks : signal.sdma_end_ticks;
	return 0;
}

/* Fills in the zeroed state from the signal at handle, which it reads only if that is in host memory. */
static __always_inline void read_signal(struct agent_cache *cache, __u64 handle, struct signal_state *state)
{
	state->memory = get_signal_memory(&cache->signal_mappings, handle);
	if (state->memory == SIGNAL_MEMORY_HOST)
		read_host_signal(handle, state);
}

static __always_inline void set_dependency(struct agent_cache *cache, __u64 handle,
					   struct submission *submission)
{
	submission->dependency = handle;
	if (handle)
		submission->dependency_memory = get_signal_memory(&cache->signal_mappings, handle);
}

/*
 * Sets agent from the runtime's object behind the hsa_agent_t handle. That has a check word, and later a node
 * and a type: in word 3 up to ROCm 6.2, word 4 in 6.3 and word 6 in 7.0. The words between are pointers. Node
 * 0 is never a GPU.
 */
__noinline int read_agent(__u64 handle, struct agent *agent)
{
	enum { GPU, CPU };
	__u64 words[7];

	if (!agent)
		return 0;
	*agent = (struct agent){};
	if (bpf_probe_read_user(words, sizeof(words), (void *)handle) ||
	    words[1] != ((handle + 8) ^ 0xf6bc25eb17e6f917))
		return 0;
#pragma unroll
	for (int i = 3; i < 7; i++) {
		__u32 node = words[i], type = words[i] >> 32;

		if (i != 5 && node < MAX_NODES && (type == CPU || (type == GPU && node))) {
			*agent = (struct agent){node, type == CPU ? AGENT_CPU : AGENT_GPU};
			break;
		}
	}
	return 0;
}

/* Sets agent for handle, through cache. side is 0 for the source and 1 for the destination. */
static __always_inline void find_agent(struct agent_cache *cache, int side, __u64 handle, struct agent *agent)
{
	if (handle == cache->handles[!side]) {
		*agent = cache->agents[!side];
		return;
	}
	if (handle != cache->handles[side]) {
		cache->handles[side] = handle;
		read_agent(handle, &cache->agents[side]);
	}
	*agent = cache->agents[side];
}

/* Returns the value of operand. It takes a stack argument from the bytes that walk has already read. */
static __always_inline __u64 read_pointer(const struct operand *operand, const struct stack_walk *walk)
{
	__u64 sp = walk->view.registers.value[REGISTER_SP];

	if (operand->kind == OPERAND_INDIRECT && operand->base == REGISTER_SP)
		return read_stack_word(walk, sp, sp + operand->offset);
	return read_operand(operand, &walk->view.registers);
}

/*
 * Returns true if HSA may reject submission because of engine, which its caller selected, or 0 if it did not.
 * HIP 7.2 keeps a stream on one engine, but a copy over xGMI needs an xGMI engine, and engine 0 of gfx90a
 * takes only uploads. HIP then zeroes the signal and launches a blit kernel, so only the call's status
 * distinguishes the rejection from a completion.
 */
static __always_inline bool may_reject_engine(const struct submission *submission, __u32 engine)
{
	return engine && submission->src_agent.kind != AGENT_CPU &&
	       (submission->dst_agent.kind != AGENT_CPU || engine == HSA_AMD_SDMA_ENGINE_0);
}

/* Fills in the zeroed submission from the arguments that layout describes. */
__noinline int read_submission(const struct submission_layout *layout, const struct stack_walk *walk,
			       struct agent_cache *cache, struct submission *submission)
{
	if (!layout || !walk || !cache || !submission)
		return 0;

	const struct registers *registers = &walk->view.registers;
	__u64 dependency_count = read_operand(&layout->dependency_count, registers);

	find_agent(cache, 0, read_operand(&layout->src_agent, registers), &submission->src_agent);
	find_agent(cache, 1, read_operand(&layout->dst_agent, registers), &submission->dst_agent);
	submission->signal = read_pointer(&layout->signal, walk);
	submission->may_be_rejected = may_reject_engine(submission, read_pointer(&layout->engine, walk));
	if (dependency_count) {
		__u64 last_dependency_address =
			read_pointer(&layout->dependencies, walk) + (dependency_count - 1) * sizeof(__u64);

		set_dependency(cache, read_memory(last_dependency_address, false), submission);
	}
	read_signal(cache, submission->signal, &submission->state);
	return 0;
}
