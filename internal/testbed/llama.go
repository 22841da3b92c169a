package testbed

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// NewLlamaWorkload returns llama.cpp's llama-completion on a generated model, with replies of tokenCount tokens. Its working
// directory must be [LlamaBackendDir].
func NewLlamaWorkload(t testing.TB, tokenCount int, options ...Option) *Workload {
	t.Helper()
	// With batches of one token, llama.cpp does not call rocBLAS, whose kernel files are not unpacked.
	flags := strings.Fields("--offline --simple-io --ignore-eos --threads 1 --gpu-layers 99 --batch-size 1 --ubatch-size 1")
	flags = append(flags, "--model", writeLlamaModel(t), "--predict", fmt.Sprint(tokenCount))
	return NewApplication(t, "llama-completion", append(options, WithArgs(flags...))...)
}

// LlamaBackendDir returns the directory of ggml's backends. ggml searches the working directory for them.
func LlamaBackendDir() string { return filepath.Join(ApplicationLibDir(), "ggml", "backends0") }

// Type identifiers of GGUF version 3, for metadata values and for tensor elements.
const (
	ggufUint32  uint32 = 4
	ggufInt32   uint32 = 5
	ggufFloat32 uint32 = 6
	ggufString  uint32 = 8
	ggufArray   uint32 = 9

	tensorFloat32 uint32 = 0
	tensorFloat16 uint32 = 1
)

// ggufBuilder builds a GGUF file whose tensors are all zero.
type ggufBuilder struct {
	metadata, tensors          []byte
	metadataCount, tensorCount uint64
	dataBytes                  uint64
}

// appendGGUF appends the encoding of values, which are strings, string slices or fixed-size data, to buffer.
func appendGGUF(buffer []byte, values ...any) []byte {
	for _, value := range values {
		switch value := value.(type) {
		case string:
			buffer = append(appendGGUF(buffer, uint64(len(value))), value...)
		case []string:
			for _, element := range value {
				buffer = appendGGUF(buffer, element)
			}
		default:
			buffer = Must(binary.Append(buffer, binary.LittleEndian, value))
		}
	}
	return buffer
}

func (b *ggufBuilder) addMetadata(key string, typeAndValue ...any) {
	b.metadata = appendGGUF(appendGGUF(b.metadata, key), typeAndValue...)
	b.metadataCount++
}

// addTensor adds a float32 vector or a float16 matrix. Its size must be a multiple of the alignment, 32 bytes.
func (b *ggufBuilder) addTensor(name string, shape ...uint64) {
	elementType, size := tensorFloat32, 4*shape[0]
	if len(shape) == 2 {
		elementType, size = tensorFloat16, 2*shape[0]*shape[1]
	}
	b.tensors = appendGGUF(b.tensors, name+".weight", uint32(len(shape)), shape, elementType, b.dataBytes)
	b.tensorCount++
	b.dataBytes += size
}

func (b *ggufBuilder) encode() []byte {
	header := appendGGUF([]byte("GGUF"), uint32(3), b.tensorCount, b.metadataCount, b.metadata, b.tensors)
	return append(header, make([]byte, uint64(-len(header)&31)+b.dataBytes)...)
}

// writeLlamaModel writes a model of 13 MB and returns its path. The simulator runs no kernel, so the weights are zero.
// The embedding matrices exceed 1 MiB, above which HIP pins pageable memory instead of staging it.
func writeLlamaModel(t testing.TB) string {
	t.Helper()
	const embeddingLength, feedForwardLength, headCount, layerCount, tokenCount = 256, 512, 4, 4, 8192
	const normalToken, unknownToken, controlToken, byteToken = 1, 2, 3, 6
	tokens, tokenTypes := []string{"<unk>", "<s>", "</s>"}, []int32{unknownToken, controlToken, controlToken}
	for value := range 256 {
		tokens, tokenTypes = append(tokens, fmt.Sprintf("<0x%02X>", value)), append(tokenTypes, byteToken)
	}
	for len(tokens) < tokenCount {
		tokens, tokenTypes = append(tokens, fmt.Sprint("token", len(tokens))), append(tokenTypes, normalToken)
	}

	var model ggufBuilder
	model.addMetadata("general.architecture", ggufString, "llama")
	model.addMetadata("llama.context_length", ggufUint32, uint32(256))
	model.addMetadata("llama.embedding_length", ggufUint32, uint32(embeddingLength))
	model.addMetadata("llama.feed_forward_length", ggufUint32, uint32(feedForwardLength))
	model.addMetadata("llama.block_count", ggufUint32, uint32(layerCount))
	model.addMetadata("llama.attention.head_count", ggufUint32, uint32(headCount))
	model.addMetadata("llama.attention.layer_norm_rms_epsilon", ggufFloat32, float32(1e-5))
	model.addMetadata("tokenizer.ggml.model", ggufString, "llama")
	model.addMetadata("tokenizer.ggml.tokens", ggufArray, ggufString, uint64(tokenCount), tokens)
	model.addMetadata("tokenizer.ggml.token_type", ggufArray, ggufInt32, uint64(tokenCount), tokenTypes)

	model.addTensor("token_embd", embeddingLength, tokenCount)
	model.addTensor("output_norm", embeddingLength)
	model.addTensor("output", embeddingLength, tokenCount)
	for layer := range layerCount {
		prefix := fmt.Sprintf("blk.%d.", layer)
		model.addTensor(prefix+"attn_norm", embeddingLength)
		for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output"} {
			model.addTensor(prefix+name, embeddingLength, embeddingLength)
		}
		model.addTensor(prefix+"ffn_norm", embeddingLength)
		model.addTensor(prefix+"ffn_gate", embeddingLength, feedForwardLength)
		model.addTensor(prefix+"ffn_up", embeddingLength, feedForwardLength)
		model.addTensor(prefix+"ffn_down", feedForwardLength, embeddingLength)
	}
	path := filepath.Join(TempDir(t), "model.gguf")
	RequireNoError(t, writeFile(path, model.encode(), 0o644))
	return path
}
