package target

import (
	"math"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile"
)

// maxFileRefs is the maximum number of files that are kept open for one process.
const maxFileRefs = 16384

// fileRefs holds one cache reference to each file of a process. The value is the latest time at which the file may
// have been mapped.
type fileRefs map[*objfile.Object]event.Time

// fileReleaser is the part of [objfile.Cache] that fileRefs uses.
type fileReleaser interface{ Release(*objfile.Object) }

// addRef takes ownership of a reference to file that was acquired from cache at now. It releases a duplicate reference.
func (refs fileRefs) addRef(file *objfile.Object, now event.Time, cache fileReleaser) {
	if _, isDuplicate := refs[file]; isDuplicate {
		cache.Release(file)
	}
	refs[file] = max(refs[file], now)
}

// pinFile exempts file from expiry, because the uprobes on a file outlive its mappings.
func (refs fileRefs) pinFile(file *objfile.Object) { refs[file] = math.MaxInt64 }

// releaseExpired releases to cache the files that have been unmapped for [unmappedRetention]. previous is the address
// space before the scan at scanTime.
func (refs fileRefs) releaseExpired(previous *AddressSpace, scanTime event.Time, cache fileReleaser) {
	for _, m := range previous.mappings {
		if lastMappedTime, found := refs[m.file]; found && m.unmappedAt == 0 {
			refs[m.file] = max(lastMappedTime, scanTime)
		}
	}
	for file, lastMappedTime := range refs {
		if scanTime.Sub(lastMappedTime) >= unmappedRetention {
			cache.Release(file)
			delete(refs, file)
		}
	}
}
