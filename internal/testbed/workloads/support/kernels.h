/* Launches the timed kernels of kernels.hip. The fields and values are those of ../../kernels.go. */
#pragma once

#include "gpu.h"

struct launch {
	const char *function, *symbol, *caller;
	hipModule_t module; /* unused by hipLaunchKernel */
	hipStream_t stream;
	uint64_t duration_ns;
	bool waits_for_release, is_captured;
};

void launch_kernel(const struct launch *launch);
/* Ends every past and future wait of a launch with waits_for_release. */
void release_kernels(void);
/* Loads the code object in the file $WORKLOAD_MODULE_<image> for the current device. source is a
 * ModuleSource. */
hipModule_t load_module(const char *image, const char *source);
