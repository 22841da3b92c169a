package objfile

import (
	"io"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	pageSize       = 4096
	maxCachedPages = 64
)

// pageCache serves reads of file that lie within one page from an LRU cache. Hash lookups and binary searches make
// thousands of such reads before the uprobes can be attached, in a race with the target's first copy.
// It holds no lock while it reads file, so a blocked filesystem does not delay reads of cached pages.
type pageCache struct {
	file  io.ReaderAt
	pages *lru.Cache[int64, *[pageSize]byte] // by file offset
}

func newPageCache(file io.ReaderAt) *pageCache {
	pages, _ := lru.New[int64, *[pageSize]byte](maxCachedPages) // fails only for a size that is not positive
	return &pageCache{file: file, pages: pages}
}

func (c *pageCache) ReadAt(buffer []byte, offset int64) (int, error) {
	offsetInPage := offset % pageSize
	if offset < 0 || offsetInPage+int64(len(buffer)) > pageSize {
		return c.file.ReadAt(buffer, offset)
	}
	pageStart := offset - offsetInPage
	page, found := c.pages.Get(pageStart)
	if !found {
		page = new([pageSize]byte)
		if byteCount, _ := c.file.ReadAt(page[:], pageStart); byteCount < pageSize {
			return c.file.ReadAt(buffer, offset)
		}
		c.pages.Add(pageStart, page)
	}
	return copy(buffer, page[offsetInPage:]), nil
}
