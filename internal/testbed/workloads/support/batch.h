/* A workload logs a batch as one call with the role "batch", followed by each element that it enqueued. */
#pragma once

#include "call_log.h"

static inline void log_batch_element(const struct call *batch, struct endpoint dst, struct endpoint src,
				     size_t bytes)
{
	struct call element = *batch;
	element.role = "batch element";
	element.dst = dst;
	element.src = src;
	element.bytes = bytes;
	end_call(&element, 0);
}

/* Returns endpoint with its address advanced by offset bytes. */
static inline struct endpoint offset_endpoint(struct endpoint endpoint, size_t offset)
{
	endpoint.address = (char *)endpoint.address + offset;
	return endpoint;
}
