package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/google/pprof/profile"
	"google.golang.org/protobuf/encoding/protowire"
)

// These limits on an uncompressed profile are several times what pprofout's bounded tables can produce.
const (
	maxProfileSize       = 512 << 20
	maxProfileFieldCount = 4 << 20
	// maxProfileFieldNumber allows for additions to profile.proto, whose last field is 15.
	maxProfileFieldNumber = 31
)

var errNotProtobuf = errors.New("invalid protobuf field")

// parseProfileFile parses the pprof profile at path, which may be compressed with gzip. Because pprof's parser loads its
// whole input before it validates any, the file is first scanned in constant memory.
func parseProfileFile(path string) (*profile.Profile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := scanProfile(bufio.NewReader(file)); err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	return profile.Parse(file)
}

// scanProfile fails unless input, after any decompression, is a protobuf message within the limits of a profile.
func scanProfile(input *bufio.Reader) error {
	contentDescription := "its content"
	if magic, _ := input.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		decompressed, err := gzip.NewReader(input)
		if err != nil {
			return err
		}
		input, contentDescription = bufio.NewReader(decompressed), "its decompressed content"
	}
	contentPrefix, _ := input.Peek(512) // scanFields reports a short input
	mediaType, _, _ := strings.Cut(http.DetectContentType(contentPrefix), ";")
	err := scanFields(input)
	if errors.Is(err, errNotProtobuf) || err != nil && strings.HasPrefix(mediaType, "text/") {
		return fmt.Errorf("%s is not protobuf, but %s", contentDescription, mediaType)
	}
	return err
}

// scanFields reads the top-level fields of the protobuf message in input, and discards them.
func scanFields(input *bufio.Reader) error {
	remainingSize := uint64(maxProfileSize)
	for range maxProfileFieldCount {
		tag, err := binary.ReadUvarint(input)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		fieldNumber, wireType := protowire.DecodeTag(tag)
		if fieldNumber < 1 || fieldNumber > maxProfileFieldNumber || wireType != protowire.VarintType && wireType != protowire.BytesType {
			return errNotProtobuf
		}
		value, err := binary.ReadUvarint(input)
		if err == nil && wireType == protowire.BytesType {
			if value > remainingSize {
				return fmt.Errorf("its uncompressed size exceeds the limit of %s", humanize.IBytes(maxProfileSize))
			}
			remainingSize -= value
			_, err = input.Discard(int(value))
		}
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
	return fmt.Errorf("it reaches the limit of %d samples, locations and strings", maxProfileFieldCount)
}
