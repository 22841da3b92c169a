/* HIP declarations that Debian's 5.2 headers lack. ROCm 6.3 uses those headers too, since conda-forge's
 * package has none. ROCM_MAJOR is the major version of the linked release. */
#pragma once

#include <hip/hip_runtime_api.h>

#define DECLARE_SPT_VARIANT(function) extern __typeof__(function) function##_spt

DECLARE_SPT_VARIANT(hipGraphLaunch);
DECLARE_SPT_VARIANT(hipMemcpy);
DECLARE_SPT_VARIANT(hipMemcpy2D);
DECLARE_SPT_VARIANT(hipMemcpy2DAsync);
DECLARE_SPT_VARIANT(hipMemcpy2DFromArray);
DECLARE_SPT_VARIANT(hipMemcpy2DFromArrayAsync);
DECLARE_SPT_VARIANT(hipMemcpy2DToArray);
DECLARE_SPT_VARIANT(hipMemcpy2DToArrayAsync);
DECLARE_SPT_VARIANT(hipMemcpy3D);
DECLARE_SPT_VARIANT(hipMemcpy3DAsync);
DECLARE_SPT_VARIANT(hipMemcpyAsync);
DECLARE_SPT_VARIANT(hipMemcpyFromArray);
DECLARE_SPT_VARIANT(hipMemcpyFromSymbol);
DECLARE_SPT_VARIANT(hipMemcpyFromSymbolAsync);
DECLARE_SPT_VARIANT(hipMemcpyToSymbol);
DECLARE_SPT_VARIANT(hipMemcpyToSymbolAsync);
DECLARE_SPT_VARIANT(hipMemset);
DECLARE_SPT_VARIANT(hipMemset2D);
DECLARE_SPT_VARIANT(hipMemset2DAsync);
DECLARE_SPT_VARIANT(hipMemset3D);
DECLARE_SPT_VARIANT(hipMemset3DAsync);
DECLARE_SPT_VARIANT(hipMemsetAsync);
DECLARE_SPT_VARIANT(hipStreamSynchronize);

#if ROCM_MAJOR >= 6

#define SINCE_6(statement) statement

#if HIP_VERSION_MAJOR < 6 /* of the headers; the demo may be built with AMD's own */
hipError_t hipMemcpy2DArrayToArray(void *dst, size_t dst_x, size_t dst_y, const void *src, size_t src_x,
				   size_t src_y, size_t width, size_t height, hipMemcpyKind kind);
hipError_t hipMemcpyAtoA(void *dst, size_t dst_offset, void *src, size_t src_offset, size_t bytes);
hipError_t hipMemcpyAtoD(void *dst, void *src, size_t src_offset, size_t bytes);
hipError_t hipMemcpyAtoHAsync(void *dst, void *src, size_t src_offset, size_t bytes, hipStream_t stream);
hipError_t hipMemcpyDtoA(void *dst, size_t dst_offset, void *src, size_t bytes);
hipError_t hipMemcpyHtoAAsync(void *dst, size_t dst_offset, const void *src, size_t bytes,
			      hipStream_t stream);
#endif

/* HIP 6 renumbered the memory types, and widened or reordered these structures. */

enum { MEMORY_HOST = 1, MEMORY_DEVICE = 2, MEMORY_ARRAY = 10, MEMORY_UNIFIED = 11 };

typedef struct {
	size_t srcXInBytes, srcY, srcZ, srcLOD;
	int srcMemoryType;
	const void *srcHost;
	void *srcDevice, *srcArray;
	size_t srcPitch, srcHeight;
	size_t dstXInBytes, dstY, dstZ, dstLOD;
	int dstMemoryType;
	void *dstHost, *dstDevice, *dstArray;
	size_t dstPitch, dstHeight;
	size_t WidthInBytes, Height, Depth;
} driver_copy_3d;

typedef struct {
	int type, requestedHandleType;
	hipMemLocation location;
	void *win32HandleMetaData;
	unsigned flags;
} allocation_properties;

#else

#define SINCE_6(statement)

enum {
	MEMORY_HOST = hipMemoryTypeHost,
	MEMORY_DEVICE = hipMemoryTypeDevice,
	MEMORY_ARRAY = hipMemoryTypeArray,
	MEMORY_UNIFIED = hipMemoryTypeUnified,
};

typedef HIP_MEMCPY3D driver_copy_3d;
typedef hipMemAllocationProp allocation_properties;

#endif
