/* The functions that HIP added from 7.1 to 7.18, and hipMemcpy. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct vector3 {
	size_t x, y, z;
};

struct pitched_pointer {
	void *pointer;
	size_t pitch, width, height;
};

struct location {
	int type, id;
};

struct peer_operand {
	void *array;
	struct vector3 position;
	struct pitched_pointer memory;
	int device;
};

/* hipMemcpy3DPeerParms */
struct peer_copy {
	struct peer_operand src, dst;
	struct vector3 extent;
};

enum { OPERAND_POINTER = 1 };

struct batch_operand {
	int type;
	void *pointer;
	size_t row_length, layer_height;
	struct location hint;
};

/* hipMemcpy3DBatchOp */
struct batch_copy {
	struct batch_operand src, dst;
	struct vector3 extent;
	int access_order;
	unsigned flags;
};

enum { FLAG_SWAP = 0x200, FLAG_INDIRECT_SRC = 0x400, FLAG_INDIRECT_DST = 0x800 };

/* hipMemcpyAttributes */
struct attributes {
	int access_order;
	struct location src_hint, dst_hint;
	unsigned flags;
};

/* hipExtMemcpyAttributes */
struct extended_attributes {
	struct attributes common;
	unsigned reserved[8];
};

/* A null destination makes a function throw, and its wrapper return this status. */
enum { STATUS_EXCEPTION = 999 };

/* Each row has a name, its parameters, and its arguments, of which the first must not be null. */
#define FILL_2D(X, name, type)                                                                               \
	X(name, (void *dst, size_t pitch, type value, size_t width, size_t height),                          \
	  (dst, pitch, value, width, height))                                                                \
	X(name##Async, (void *dst, size_t pitch, type value, size_t width, size_t height, void *stream),     \
	  (dst, pitch, value, width, height, stream))

#define FUNCTIONS(X)                                                                                         \
	X(hipMemcpy, (void *dst, const void *src, size_t bytes, int kind), (dst, src, bytes, kind))          \
	X(hipMemcpyBatchAsync,                                                                               \
	  (void **dsts, void **srcs, size_t *sizes, size_t count, void *attributes, size_t *indices,         \
	   size_t attribute_count, size_t *failed_index, void *stream),                                      \
	  (dsts, srcs, sizes, count, attributes, indices, attribute_count, failed_index, stream))            \
	X(hipMemcpy3DBatchAsync,                                                                             \
	  (size_t count, struct batch_copy *copies, size_t *failed_index, unsigned long flags,               \
	   void *stream),                                                                                    \
	  (count, copies, failed_index, flags, stream))                                                      \
	X(hipExtMemcpyBatchAsync,                                                                            \
	  (void **dsts, void **srcs, size_t *sizes, size_t *swap_sizes, void *waits, void *signals,          \
	   size_t count, struct extended_attributes *attributes, size_t *indices, size_t attribute_count,    \
	   void *stream),                                                                                    \
	  (dsts, srcs, sizes, swap_sizes, waits, signals, count, attributes, indices, attribute_count,       \
	   stream))                                                                                          \
	X(hipMemcpyWithAttributesAsync,                                                                      \
	  (void *dst, const void *src, size_t bytes, struct attributes *attributes, void *stream),           \
	  (dst, src, bytes, attributes, stream))                                                             \
	X(hipMemcpy3DWithAttributesAsync, (struct batch_copy * copy, unsigned long flags, void *stream),     \
	  (copy, flags, stream))                                                                             \
	X(hipExecutionCtxRecordEvent, (void *context, void *event), (context, event))                        \
	X(hipExecutionCtxSynchronize, (void *context), (context))                                            \
	X(hipEventRecord, (void *event, void *stream), (event, stream))                                      \
	X(hipEventSynchronize, (void *event), (event))                                                       \
	X(hipMipmappedArrayGetMemoryRequirements, (void *requirements), (requirements))                      \
	X(hipKernelSetCacheConfig, (void *kernel), (kernel))                                                 \
	X(hipMemcpy3DPeer, (struct peer_copy * copy), (copy))                                                \
	X(hipMemcpy3DPeerAsync, (struct peer_copy * copy, void *stream), (copy, stream))                     \
	FILL_2D(X, hipMemsetD2D8, unsigned char)                                                             \
	FILL_2D(X, hipMemsetD2D16, unsigned short)                                                           \
	FILL_2D(X, hipMemsetD2D32, unsigned)                                                                 \
	X(hipMemPrefetchAsync_v2,                                                                            \
	  (void *dst, size_t bytes, struct location to, unsigned flags, void *stream),                       \
	  (dst, bytes, to, flags, stream))                                                                   \
	X(hipMemPrefetchBatchAsync,                                                                          \
	  (void **dsts, size_t *sizes, size_t count, struct location *to, size_t *indices,                   \
	   size_t location_count, unsigned long flags, void *stream),                                        \
	  (dsts, sizes, count, to, indices, location_count, flags, stream))

#define DECLARE(name, parameters, arguments) __attribute__((visibility("default"))) int name parameters;
FUNCTIONS(DECLARE)

#ifdef __cplusplus
}
#endif
