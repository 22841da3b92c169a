/* ROCm helpers for workloads: allocation of every memory kind, agents, and a device symbol. */
#pragma once

#include <hip/hip_runtime_api.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ext_image.h>

#include "call_log.h"

#ifdef __cplusplus
extern "C" {
#endif

#define H2H hipMemcpyHostToHost
#define H2D hipMemcpyHostToDevice
#define D2H hipMemcpyDeviceToHost
#define D2D hipMemcpyDeviceToDevice

/* memory.c */

/* Allocates bytes of the given memory kind (see struct endpoint; not array or symbol), with the HIP device
 * device current. */
struct endpoint allocate_buffer(const char *memory, int device, size_t bytes);
void free_buffer(struct endpoint buffer, size_t bytes);
/* Allocates an array of 32-bit elements on the current device. Unused dimensions are 0. */
struct endpoint allocate_array(size_t width, size_t height, size_t depth);
/* Creates a 2D HSA image of 32-bit pixels in the memory of device 0. */
hsa_ext_image_t create_image(hsa_agent_t gpu, size_t width, size_t height);
const char *get_pci_address(int device);

/* calls.c */

const char *get_kind_name(hipMemcpyKind kind);

/* Returns the log record of a linear copy. */
struct call describe_copy(const char *label, struct endpoint dst, struct endpoint src, size_t bytes,
			  hipMemcpyKind kind);
struct call with_stream(struct call call, hipStream_t stream);
void wait_for_stream(hipStream_t stream);
void wait_for_device(void);

/* agents.c */

struct agents {
	hsa_agent_t cpu, gpus[64];
	int gpu_count;
};

struct agents find_agents(void);
/* Waits until signal is 0, then resets it to 1 for the next copy. */
void wait_for_signal(hsa_signal_t signal);

/* compile.c */

enum source_language { ASSEMBLY, OPENCL };

/* Returns the name of the instruction set of GPU 0. */
const char *get_isa_name(void);
/* Builds source for GPU 0 into code, which has capacity bytes, and returns the code object's size. */
size_t build_code_object(enum source_language language, const char *source, char *code, size_t capacity);

/* symbol.c */

enum { SYMBOL_BYTES = 1 << 16 };

/* Registers a __device__ variable and returns its handle. Call it before any HIP function. */
void *register_symbol(void);

#ifdef __cplusplus
}
#endif
