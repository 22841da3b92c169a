package rocm

import (
	"slices"

	"github.com/roctap/roctap/event"
)

// newFunctionTable returns a row for each function, with its parameters in the order of its prototype, up to the last
// one that is read. A copy's size is the product of its row's sizes, of which there may be three.
// The _spt variants, which use the per-thread default stream, are derived from these rows.
func newFunctionTable() []Function {
	return []Function{
		newSyncCopy("hipMemcpy", dst, src, size, kind),
		newSyncCopy("hipMemcpyWithStream", dst, src, size, kind, stream),
		newAsyncCopy("hipMemcpyAsync", dst, src, size, kind, stream),
		newSyncCopy("hipMemcpyHtoD", deviceDst, hostSrc, size),
		newSyncCopy("hipMemcpyDtoH", hostDst, deviceSrc, size),
		newSyncCopy("hipMemcpyDtoD", deviceDst, deviceSrc, size),
		newAsyncCopy("hipMemcpyHtoDAsync", deviceDst, hostSrc, size, stream),
		newAsyncCopy("hipMemcpyDtoHAsync", hostDst, deviceSrc, size, stream),
		newAsyncCopy("hipMemcpyDtoDAsync", deviceDst, deviceSrc, size, stream),
		newAsyncCopy("hipMemcpyPeer", deviceDst, skip, deviceSrc, skip, size), // from HIP 6 it does not wait
		newAsyncCopy("hipMemcpyPeerAsync", deviceDst, skip, deviceSrc, skip, size, stream),

		newSyncCopy("hipMemcpyToSymbol", dstHandle, src, size, skip, kind),
		newSyncCopy("hipMemcpyFromSymbol", dst, srcHandle, size, skip, kind),
		newAsyncCopy("hipMemcpyToSymbolAsync", dstHandle, src, size, skip, kind, stream),
		newAsyncCopy("hipMemcpyFromSymbolAsync", dst, srcHandle, size, skip, kind, stream),

		newSyncCopy("hipMemcpyToArray", dstHandle, skip, skip, src, size, kind),
		newSyncCopy("hipMemcpyFromArray", dst, srcHandle, skip, skip, size, kind),
		newSyncCopy("hipMemcpyHtoA", dstHandle, skip, hostSrc, size),
		newSyncCopy("hipMemcpyAtoH", hostDst, srcHandle, skip, size),
		newSyncCopy("hipMemcpyDtoA", dstHandle, skip, deviceSrc, size),
		newSyncCopy("hipMemcpyAtoD", deviceDst, srcHandle, skip, size),
		newSyncCopy("hipMemcpyAtoA", dstHandle, skip, srcHandle, skip, size),
		newAsyncCopy("hipMemcpyHtoAAsync", dstHandle, skip, hostSrc, size, stream),
		newAsyncCopy("hipMemcpyAtoHAsync", hostDst, srcHandle, skip, size, stream),

		newSyncCopy("hipMemcpy2D", dst, skip, src, skip, size, size, kind),
		newSyncCopy("hipMemcpy2DToArray", dstHandle, skip, skip, src, skip, size, size, kind),
		newSyncCopy("hipMemcpy2DFromArray", dst, skip, srcHandle, skip, skip, size, size, kind),
		newSyncCopy("hipMemcpy2DArrayToArray", dstHandle, skip, skip, srcHandle, skip, skip, size, size, kind),
		newAsyncCopy("hipMemcpy2DAsync", dst, skip, src, skip, size, size, kind, stream),
		newAsyncCopy("hipMemcpy2DToArrayAsync", dstHandle, skip, skip, src, skip, size, size, kind, stream),
		newAsyncCopy("hipMemcpy2DFromArrayAsync", dst, skip, srcHandle, skip, skip, size, size, kind, stream),
		newSyncCopy("hipMemcpyParam2D", driver2D),
		newSyncCopy("hipDrvMemcpy2DUnaligned", driver2D),
		newAsyncCopy("hipMemcpyParam2DAsync", driver2D, stream),

		newSyncCopy("hipMemcpy3D", parms3D),
		newSyncCopy("hipDrvMemcpy3D", driver3D),
		newAsyncCopy("hipMemcpy3DAsync", parms3D, stream),
		newAsyncCopy("hipDrvMemcpy3DAsync", driver3D, stream),
		newAsyncCopy("hipMemcpy3DPeer", peerParms3D),
		newAsyncCopy("hipMemcpy3DPeerAsync", peerParms3D, stream),

		newBatchCopy("hipMemcpyBatchAsync", listOf(dst), listOf(src), listOf(size), batchSize, attributeList(attributeSize),
			output, stream).withLoopSuccessor("hipMipmappedArrayGetMemoryRequirements"),
		newBatchCopy("hipMemcpy3DBatchAsync", batchSize, batchOps3D, output, batchFlags, stream).
			withLoopSuccessor("hipKernelSetCacheConfig"),
		newBatchCopy("hipExtMemcpyBatchAsync", listOf(dst), listOf(src), listOf(size), swapSizes, skip, skip, batchSize,
			attributeList(extendedAttributeSize), stream),
		newBatchCopy("hipMemcpyWithAttributesAsync", oneElement, dst, src, size, oneAttribute, stream),
		newBatchCopy("hipMemcpy3DWithAttributesAsync", oneElement, batchOps3D, skip, stream),

		newFill("hipMemset", dst, skip, size),
		newFill("hipMemsetAsync", dst, skip, size, stream),
		newFill("hipMemsetD8", dst, skip, size),
		newFill("hipMemsetD8Async", dst, skip, size, stream),
		newFill("hipMemsetD16", dst, skip, countOf(2)),
		newFill("hipMemsetD16Async", dst, skip, countOf(2), stream),
		newFill("hipMemsetD32", dst, skip, countOf(4)),
		newFill("hipMemsetD32Async", dst, skip, countOf(4), stream),
		newFill("hipMemset2D", dst, skip, skip, size, size),
		newFill("hipMemset2DAsync", dst, skip, skip, size, size, stream),
		newFill("hipMemsetD2D8", dst, skip, skip, size, size),
		newFill("hipMemsetD2D8Async", dst, skip, skip, size, size, stream),
		newFill("hipMemsetD2D16", dst, skip, skip, size, size), // unlike CUDA, and its own manual, HIP takes the width in bytes
		newFill("hipMemsetD2D16Async", dst, skip, skip, size, size, stream),
		newFill("hipMemsetD2D32", dst, skip, skip, size, size),
		newFill("hipMemsetD2D32Async", dst, skip, skip, size, size, stream),
		newFill("hipMemset3D", pitchedDst, skip, extent),
		newFill("hipMemset3DAsync", pitchedDst, skip, extent, stream),

		newPrefetch("hipMemPrefetchAsync", dst, size, skip, stream),
		newPrefetch("hipMemPrefetchAsync_v2", dst, size, skip, skip, stream),
		newPrefetch("hipMemPrefetchBatchAsync", listOf(dst), listOf(size), batchSize, skip, skip, skip, skip, stream),
		newPrefetch("hipMemDiscardAndPrefetchBatchAsync", listOf(dst), listOf(size), batchSize, skip, skip, skip, skip, stream),
		newPrefetch("hipDrvMemDiscardAndPrefetchBatchAsync", listOf(dst), listOf(size), batchSize, skip, skip, skip, skip, stream),

		{Name: "hipGraphLaunch", Role: event.RoleGraphLaunch, parameters: []parameter{skip, stream}},

		newWait("hipStreamSynchronize", WaitsForStream, stream),
		newWait("hipEventSynchronize", WaitsForEvent, hipEvent),
		newWait("hipDeviceSynchronize", WaitsForDevice),
		newWait("hipExecutionCtxSynchronize", NoEffect), // the streams of a context are not known

		newStateCall("hipEventRecord", RecordsEvent, hipEvent, stream),
		newStateCall("hipEventRecordWithFlags", RecordsEvent, hipEvent, stream),
		newStateCall("hipEventDestroy", InvalidatesEvents, hipEvent),
		newStateCall("hipExecutionCtxRecordEvent", InvalidatesEvents, skip, hipEvent),
		newLaunchWithEvents("hipExtLaunchKernel", 8), // each dim3 takes two registers
		newLaunchWithEvents("hipExtModuleLaunchKernel", 11),
		newLaunchWithEvents("hipHccModuleLaunchKernel", 11),
		newLaunchWithEvents("_Z24hipExtModuleLaunchKernel"+moduleLaunchTypes+"j", 11),
		newLaunchWithEvents("_Z24hipHccModuleLaunchKernel"+moduleLaunchTypes, 11),
		newStateCall("hipStreamWaitEvent", MakesStreamWait, stream, hipEvent),
		newStateCall("hipStreamBeginCapture", BeginsCapture, stream),
		newStateCall("hipStreamBeginCaptureToGraph", BeginsCapture, stream),
		newStateCall("hipStreamEndCapture", EndsCapture, stream),
		newStateCall("hipStreamDestroy", DestroysStream, stream),
		newStateCall("hipMemSetAccess", GrantsLocation, memoryAddress, skip, locationAt(0)),
		newStateCall("hsa_amd_vmem_set_access", GrantsAgent, memoryAddress, skip, accessAgent),
		newStateCall("hsa_amd_memory_unlock", UnpinsMemory, memoryAddress),

		newSyncCopy("hsa_memory_copy", dst, src, size),
		newAsyncCopy("hsa_amd_memory_async_copy", dst, dstAgent, src, srcAgent, size, dependencies, signal),
		newAsyncCopy("hsa_amd_memory_async_copy_on_engine", dst, dstAgent, src, srcAgent, size, dependencies, signal, engine),
		newAsyncCopy("hsa_amd_memory_async_copy_rect", pointerTo(dst), skip, pointerTo(src), skip, range3D, copyAgent, kind,
			dependencies, signal),
		newBatchCopy("hsa_amd_memory_async_batch_copy", operationList, dependencies),
		newFileCopy("hsa_amd_ais_file_read", srcFile, dst, size, skip, output),
		newFileCopy("hsa_amd_ais_file_write", dstFile, src, size, skip, output),
		newAsyncCopy("hsa_ext_image_import", skip, src, skip, skip, dstHandle),
		newAsyncCopy("hsa_ext_image_export", skip, srcHandle, dst),
		newAsyncCopy("hsa_ext_image_copy", skip, srcHandle, skip, dstHandle),
		newFill("hsa_amd_memory_fill", dst, skip, countOf(4)),
		newFill("hsa_ext_image_clear", skip, dstHandle),
		newPrefetch("hsa_amd_svm_prefetch_async", dst, size),
		newPrefetch("hsa_amd_svm_discard_and_prefetch_batch_async", listOf(dst), listOf(size), narrowBatchSize),
	}
}

func newSyncCopy(name string, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RoleCopy, Blocks: true, parameters: parameters}
}

func newAsyncCopy(name string, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RoleCopy, parameters: parameters}
}

func newBatchCopy(name string, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RoleCopy, IsBatch: true, parameters: parameters}
}

func newFileCopy(name string, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RoleCopy, Blocks: true, UsesFile: true, parameters: parameters}
}

func newFill(name string, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RoleFill, parameters: parameters}
}

func newPrefetch(name string, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RolePrefetch, parameters: parameters}
}

func newWait(name string, effect Effect, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RoleWait, Effect: effect, parameters: parameters}
}

// newStateCall is a function that is not reported, and is traced only for its effect.
func newStateCall(name string, effect Effect, parameters ...parameter) Function {
	return Function{Name: name, Effect: effect, parameters: parameters}
}

// moduleLaunchTypes is the suffix of the mangled names of two launch functions, which programs built for HIP 5 import.
const moduleLaunchTypes = "P18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_"

// newLaunchWithEvents is a kernel launch that records two events, which follow skippedCount other arguments.
func newLaunchWithEvents(name string, skippedCount int) Function {
	return newStateCall(name, InvalidatesEvents, append(slices.Repeat([]parameter{skip}, skippedCount), hipEvent, hipEvent)...)
}
