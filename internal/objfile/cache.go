package objfile

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// idleTimeout is how long an unreferenced object stays open for reuse by another process. It is short, because an open
// file prevents its filesystem from being unmounted.
const idleTimeout = 5 * time.Second

// Cache shares objects between processes. It is safe for concurrent use.
type Cache struct {
	// VDSO returns the object for the vDSO, which need not be released.
	VDSO func() (*Object, error)
	// OnReadFailure is called once for each file whose read times out or whose parser panics. Set it before the first use.
	OnReadFailure func(path string, cause error)

	lastID      atomic.Uint64
	linesMemory atomic.Int64

	mutex   sync.Mutex
	entries map[fileKey]*cacheEntry
	byID    map[uint64]*cacheEntry
}

// fileKey identifies a file while it is open. The ctime distinguishes a file that was overwritten in place, and one
// that overlayfs has copied up, which keeps its device and inode numbers but needs its own uprobes.
type fileKey struct {
	device, inode uint64
	ctime         unix.Timespec
}

type cacheEntry struct {
	object        *Object
	key           fileKey
	rootDirectory *os.File // root directory of the first process that mapped the file, for separate debug files
	refCount      int
	releasedAt    time.Time
}

// NewCache returns an empty cache.
func NewCache() *Cache {
	c := &Cache{OnReadFailure: func(string, error) {}, entries: map[fileKey]*cacheEntry{}, byID: map[uint64]*cacheEntry{}}
	c.VDSO = sync.OnceValues(func() (*Object, error) {
		image, err := readVDSO()
		if err != nil {
			return nil, err
		}
		return c.newObject(VDSOPath, image, nil)
	})
	return c
}

// Acquire returns the object that process pid has mapped at the addresses [start, end). path is the file's name in
// that process. The caller must call [Cache.Release].
func (c *Cache) Acquire(pid int, start, end uint64, path string) (*Object, error) {
	// Unlike path, this link resolves to the inode that is mapped, in any mount namespace.
	return c.acquireLink(pid, fmt.Sprintf("map_files/%x-%x", start, end), path)
}

// AcquireDescriptor is like [Cache.Acquire], for the file that the task tid has open as descriptor.
func (c *Cache) AcquireDescriptor(tid, descriptor int, path string) (*Object, error) {
	return c.acquireLink(tid, fmt.Sprintf("fd/%d", descriptor), path)
}

// acquireLink returns the object to which link, in the /proc directory of pid, refers.
func (c *Cache) acquireLink(pid int, link, path string) (*Object, error) {
	handle, err := os.OpenFile(fmt.Sprintf("/proc/%d/%s", pid, link), unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	return c.acquireFile(pid, handle, path)
}

// AcquirePath is like [Cache.Acquire], for the file that is currently at path under the root directory of process pid.
// It requires no capability.
func (c *Cache) AcquirePath(pid int, path string) (*Object, error) {
	root, err := openRoot(pid)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	handle, err := resolveInRoot(root, path)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	return c.acquireFile(pid, handle, path)
}

func (c *Cache) acquireFile(pid int, handle *os.File, path string) (*Object, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(handle.Fd()), &stat); err != nil {
		return nil, err
	}
	key := fileKey{stat.Dev, stat.Ino, stat.Ctim}
	if cachedEntry := c.retainEntry(key, nil); cachedEntry != nil {
		return cachedEntry.object, nil
	}

	// The mutex is not held, so that a blocked filesystem delays only the processes that use it.
	candidate, err := c.openEntry(pid, handle, path)
	if err != nil {
		return nil, err
	}
	candidate.key = key
	retainedEntry := c.retainEntry(key, candidate)
	if retainedEntry != candidate {
		candidate.close()
	}
	return retainedEntry.object, nil
}

// retainEntry increments the reference count of the entry for key, and returns it. If there is none, it inserts
// candidate, or returns nil if candidate is nil.
func (c *Cache) retainEntry(key fileKey, candidate *cacheEntry) *cacheEntry {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	e := c.entries[key]
	if e == nil && candidate != nil {
		e = candidate
		c.entries[key], c.byID[e.object.ID] = e, e
	}
	if e != nil {
		e.refCount++
	}
	return e
}

func (c *Cache) openEntry(pid int, handle *os.File, path string) (*cacheEntry, error) {
	file, err := reopenRegularFile(handle)
	if err != nil {
		return nil, err
	}
	e := &cacheEntry{}
	if e.object, err = c.newObject(path, newPageCache(file), e.openInRoot); err != nil {
		file.Close()
		return nil, err
	}
	e.object.File = file
	e.rootDirectory, _ = openRoot(pid) // fails if the process has exited
	return e, nil
}

func (e *cacheEntry) openInRoot(path string) (*os.File, error) {
	handle, err := resolveInRoot(e.rootDirectory, path)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	return reopenRegularFile(handle)
}

func (e *cacheEntry) close() {
	e.object.close()
	e.rootDirectory.Close()
}

// Retain adds a reference to o, and reports whether o was still in the cache. If so, the caller must call [Cache.Release].
func (c *Cache) Retain(o *Object) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	e := c.byID[o.ID]
	if e != nil {
		e.refCount++
	}
	return e != nil
}

// Release drops the reference to o that one [Cache.Acquire] returned.
func (c *Cache) Release(o *Object) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if e := c.byID[o.ID]; e != nil {
		e.refCount--
		e.releasedAt = time.Now()
	}
}

// CloseIdleObjects closes the objects that have been unreferenced for longer than idleTimeout, and returns them.
func (c *Cache) CloseIdleObjects() []*Object {
	return c.closeMatching(func(e *cacheEntry) bool { return e.refCount == 0 && time.Since(e.releasedAt) > idleTimeout })
}

// Close closes every object.
func (c *Cache) Close() { c.closeMatching(func(*cacheEntry) bool { return true }) }

func (c *Cache) closeMatching(shouldClose func(*cacheEntry) bool) (closedObjects []*Object) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for id, e := range c.byID {
		if shouldClose(e) {
			delete(c.byID, id)
			delete(c.entries, e.key)
			go e.close() // close(2) can also block on the filesystem
			closedObjects = append(closedObjects, e.object)
		}
	}
	return closedObjects
}
