package objfile

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestPageCacheMatchesUncachedReads(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	content := make([]byte, 3*maxCachedPages*pageSize+123)
	_, _ = source.Read(content)
	uncachedReader := bytes.NewReader(content)
	cache := newPageCache(uncachedReader)
	for range 20_000 {
		offset, size := random.Int64N(int64(len(content)+pageSize))-10, 1+random.IntN(1<<random.IntN(14))
		expected, got := make([]byte, size), make([]byte, size)
		expectedCount, expectedErr := uncachedReader.ReadAt(expected, offset)
		if byteCount, err := cache.ReadAt(got, offset); byteCount != expectedCount || (err == nil) != (expectedErr == nil) || !bytes.Equal(got, expected) {
			t.Fatalf("%d bytes at %d: ReadAt returned %d and %v, expected %d and %v", size, offset, byteCount, err, expectedCount, expectedErr)
		}
	}
	if cache.pages.Len() != maxCachedPages {
		t.Errorf("the cache has %d pages, expected %d", cache.pages.Len(), maxCachedPages)
	}
}
