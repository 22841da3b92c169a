package bench

import "testing"

// BenchmarkCollectives compares the overhead of an RCCL call with that of a host-to-host copy in the same process.
// The collective is empty, so it makes no HIP call with a probe of its own.
func BenchmarkCollectives(b *testing.B) {
	allReduce := callSpec{label: "ncclAllReduce, empty", function: collectiveFunction}
	config := baseConfig
	config.usesRCCL = true
	compareWithHostCopy(b, "Collectives", config, allReduce)
}
