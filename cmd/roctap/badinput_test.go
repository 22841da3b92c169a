package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

// compressRepeated returns memberCount gzip members, each of which contains data.
func compressRepeated(t *testing.T, data []byte, memberCount int) []byte {
	t.Helper()
	var member bytes.Buffer
	writer := gzip.NewWriter(&member)
	_, err := writer.Write(data)
	testbed.RequireNoError(t, errors.Join(err, writer.Close()))
	return bytes.Repeat(member.Bytes(), memberCount)
}

func TestHugeFileOfWrongTypeIsRejected(t *testing.T) {
	t.Chdir(t.TempDir())
	testbed.RequireNoError(t, os.Mkdir("dispatch", 0o700))
	for _, name := range []string{"huge", "dispatch/se0_sm0_sl0_wv0.json"} { // sparse, and too large to load
		testbed.RequireNoError(t, errors.Join(os.WriteFile(name, []byte("PK\x03\x04"), 0o600), os.Truncate(name, 1<<40)))
	}
	for name, data := range map[string][]byte{
		"zeros.gz":   compressRepeated(t, make([]byte, 1<<20), 4096),
		"log.gz":     compressRepeated(t, bytes.Repeat([]byte("step 1: loss 0.5\n"), 1<<16), 4096),
		"samples.gz": compressRepeated(t, bytes.Repeat([]byte{0x12, 0}, 1<<19), 4096),
		"string.gz":  compressRepeated(t, []byte{0x32, 0xff, 0xff, 0xff, 0xff, 0x07}, 1),
	} {
		testbed.RequireNoError(t, os.WriteFile(name, data, 0o600))
	}
	for line, expected := range map[string]string{
		"view huge":                    "its content is not protobuf, but application/zip",
		"view zeros.gz":                "its decompressed content is not protobuf",
		"view log.gz":                  "its decompressed content is not protobuf, but text/plain",
		"view samples.gz":              "limit of 4194304 samples",
		"view string.gz":               "exceeds the limit of 512 MiB",
		"report huge":                  "not a rocpd file",
		"export huge -o out.csv":       "not a rocpd file",
		"waves dispatch":               "invalid character 'P'",
		"serve --web.config.file huge": "exceeds the limit",
		"serve --web.config.file .":    "not a regular file",
	} {
		if _, _, err := runLine(line); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("roctap %s returned %v, expected an error that contains %q", line, err, expected)
		}
	}
}

func TestFlagsRejectAmbiguousNumbers(t *testing.T) {
	for command, flags := range map[string][]string{
		"record": {"--max-size", "--duration", "--interval", "--frequency"}, "top": {"--refresh", "--max-overhead"},
		"report": {"--from", "--to", "--rows"}, "view": {"--port"},
	} {
		for _, flag := range flags {
			for value, expected := range map[string]string{"3,4": "comma", "3,4MB": "comma", "1,000": "comma", "1 30": "space", "1\u202f000": "space"} {
				if err := run([]string{command, flag, value}, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), expected) {
					t.Errorf("roctap %s %s %q returned %v, expected an error that contains %q", command, flag, value, err, expected)
				}
			}
		}
	}
}

func TestDecimalValueParsesBase10(t *testing.T) {
	const rejected = 1
	for text, expected := range map[string]uint16{"010": 10, "08080": 8080, "0": 0, "65536": rejected, "-1": rejected, "1.5": rejected, "": rejected} {
		var got uint16
		if err := newDecimalValue(&got, rejected).Set(" " + text); got != expected || (err != nil) != (expected == rejected) {
			t.Errorf("Set(%q) stored %d and returned %v, expected the value %d", text, got, err, expected)
		}
	}
}
