package main

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/rocpd"
)

func TestDebugPathNamesStrippedCallSite(t *testing.T) {
	t.Chdir(t.TempDir())
	testbed.RequireNoError(t, os.WriteFile("upload.c", []byte("int upload_batch(void) { return 1; }\n"), 0o644))
	testbed.RunCommand(t, "gcc", "-g", "-shared", "-nostdlib", "-Wl,--build-id=0xabcd", "-o", "libupload.so", "upload.c")
	library := testbed.Must(elf.Open("libupload.so"))
	defer library.Close()
	textSection := library.Section(".text")
	strippedFrame := event.Frame{
		Function: fmt.Sprintf("libupload.so+%#x", textSection.Addr), Module: event.Module{Path: "/app/libupload.so", BuildID: "abcd"}, Offset: textSection.Offset,
	}

	writer := testbed.Must(rocpd.Create("stripped.db"))
	testbed.RequireNoError(t, rocpd.Replay(writeUploads(t, t.TempDir(), 0, 10), event.ConsumerFunc(func(batch *event.Batch) error {
		for i := range batch.Stacks {
			batch.Stacks[i].Frames = []event.Frame{batch.Stacks[i].Frames[0], strippedFrame}
		}
		return writer.Consume(batch)
	})))
	testbed.RequireNoError(t, writer.Close())

	const expectedSite = "upload_batch (upload.c:1)"
	if output := runTextReport(t, "stripped.db"); strings.Contains(output, expectedSite) {
		t.Errorf("the report without --debug-path contains %q, expected only an address:\n%s", expectedSite, output)
	}
	if output := runTextReport(t, "--debug-path", testbed.Must(filepath.Abs(".")), "stripped.db"); !strings.Contains(output, expectedSite) {
		t.Errorf("the report with --debug-path does not contain %q:\n%s", expectedSite, output)
	}
}
