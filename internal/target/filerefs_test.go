package target

import (
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile"
)

// releaseCounter is a [fileReleaser] that counts the releases of each file.
type releaseCounter map[*objfile.Object]int

func (c releaseCounter) Release(file *objfile.Object) { c[file]++ }

func TestFileRefsReleaseUnmappedFileAfterRetention(t *testing.T) {
	const second = event.Time(time.Second)
	unpinnedFile, pinnedFile := &objfile.Object{}, &objfile.Object{}
	space := &AddressSpace{mappings: []mapping{{start: 0x1000, end: 0x2000, file: unpinnedFile}}}
	refs, releaseCounts := fileRefs{}, releaseCounter{}
	refs.addRef(unpinnedFile, second, releaseCounts)
	refs.addRef(pinnedFile, second, releaseCounts)
	refs.pinFile(pinnedFile)
	scanWithoutMappings := func(scanTime event.Time) {
		refs.releaseExpired(space, scanTime, releaseCounts)
		space, _ = space.buildNext(nil, scanTime, loadHistory{}, nil)
	}

	const unmapTime = 1000 * second
	for _, scanTime := range []event.Time{unmapTime, unmapTime.Add(unmappedRetention) - 1} {
		if scanWithoutMappings(scanTime); len(releaseCounts) > 0 || len(space.mappings) != 1 {
			t.Fatalf("%v after the unmapping, got %d released files and %d mappings, expected 0 and 1",
				scanTime.Sub(unmapTime), len(releaseCounts), len(space.mappings))
		}
	}
	scanWithoutMappings(unmapTime.Add(unmappedRetention))
	if releaseCounts[unpinnedFile] != 1 || releaseCounts[pinnedFile] != 0 || len(space.mappings) != 0 {
		t.Errorf("after unmappedRetention, got %d releases of the unpinned file, %d of the pinned file and %d mappings, expected 1, 0 and 0",
			releaseCounts[unpinnedFile], releaseCounts[pinnedFile], len(space.mappings))
	}
}
