package report

// The fixtures of the golden tests, which are in an external package so that they can import the renderer.
var (
	BuildServerStream = buildServerStream
	BuildRankStreams  = buildRankStreams
	BuildGraphStream  = buildGraphStream
	BuildBatch        = (*streamBuilder).build
	ComputeResult     = computeResult
	MarshalJSON       = marshalJSON
)
