package objfile

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"golang.org/x/sys/unix"
)

// compileLibrary returns a library with DWARF, which exports the function "answer".
func compileLibrary(t *testing.T) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "libanswer.so")
	gcc := exec.Command("gcc", "-g", "-shared", "-fPIC", "-xc", "-o", path, "-")
	gcc.Stdin = strings.NewReader("int answer(void) { return 42; }")
	if output, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("gcc failed: %v\n%s", err, output)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func loadObject(t *testing.T, cache *Cache, contents io.ReaderAt) (o *Object, answerAddress uint64) {
	t.Helper()
	o, err := cache.newObject("/lib/libanswer.so", contents, nil)
	if err != nil {
		t.Fatal(err)
	}
	symbol, _ := o.ELF.LookupExport("answer")
	return o, symbol.Address
}

// faultyReader calls fault, if it is set, before each read.
type faultyReader struct {
	io.ReaderAt
	fault atomic.Pointer[func()]
}

func (r *faultyReader) ReadAt(buffer []byte, offset int64) (int, error) {
	if fault := r.fault.Load(); fault != nil {
		(*fault)()
	}
	return r.ReaderAt.ReadAt(buffer, offset)
}

func TestObjectTimesOutOnBlockedFile(t *testing.T) {
	file := compileLibrary(t)
	synctest.Test(t, func(t *testing.T) {
		contents, unblock := &faultyReader{ReaderAt: file}, make(chan struct{})
		cache, reportCount := NewCache(), 0
		cache.OnReadFailure = func(string, error) { reportCount++ }
		o, answerAddress := loadObject(t, cache, contents)
		frames := o.Frames()
		contents.fault.Store(new(func() { <-unblock }))

		start := time.Now()
		for range 100 {
			if _, found := frames.FindRow(answerAddress); found || !strings.HasPrefix(o.Symbolize(answerAddress)[0].Function, "libanswer.so+0x") {
				t.Fatal("a lookup in a blocked file succeeded")
			}
		}
		if elapsed := time.Since(start); elapsed > 2*readBudget || reportCount != 1 {
			t.Errorf("waited %v and got %d failure reports, expected at most %v and 1", elapsed, reportCount, 2*readBudget)
		}

		close(unblock)
		synctest.Wait()
		if _, found := frames.FindRow(answerAddress); !found || o.Symbolize(answerAddress)[0].Function != "answer" {
			t.Error("a lookup failed after the file was unblocked")
		}
	})
}

func TestObjectRecoversFromParserPanic(t *testing.T) {
	contents := &faultyReader{ReaderAt: compileLibrary(t)}
	o, answerAddress := loadObject(t, NewCache(), contents)
	contents.fault.Store(new(func() { panic("injected parser panic") }))
	if frames := o.Symbolize(answerAddress); !strings.HasPrefix(frames[0].Function, "libanswer.so+0x") || o.Frames() != nil {
		t.Errorf("Symbolize returned %+v, expected a frame without a symbol and no unwind table", frames)
	}
}

func TestCacheLimitsTotalLinesMemory(t *testing.T) {
	cache, file := NewCache(), compileLibrary(t)
	firstObject, answerAddress := loadObject(t, cache, file)
	if frame := firstObject.Symbolize(answerAddress)[0]; frame.Line != 1 || cache.linesMemory.Load() == 0 {
		t.Fatalf("Symbolize returned %+v with %d bytes of DWARF, expected line 1 and a nonzero size", frame, cache.linesMemory.Load())
	}
	otherBytes := maxLinesMemory - cache.linesMemory.Load()
	cache.linesMemory.Add(otherBytes)

	secondObject, _ := loadObject(t, cache, file)
	secondObject.Symbolize(answerAddress)
	if frame := secondObject.Symbolize(answerAddress + 1)[0]; frame.Function != "answer" || frame.Line != 0 || firstObject.Symbolize(answerAddress + 1)[0].Line != 1 {
		t.Errorf("above maxLinesMemory: Symbolize returned %+v, expected a function name without a line number", frame)
	}
	if firstObject.close(); cache.linesMemory.Load() != otherBytes {
		t.Errorf("linesMemory includes %d bytes of the closed object, expected 0", cache.linesMemory.Load()-otherBytes)
	}
}

func TestOpenInRootRejectsEscapesAndSpecialFiles(t *testing.T) {
	dir, outsidePath := t.TempDir(), filepath.Join(t.TempDir(), "outside")
	root, err := os.Open(dir)
	if err := errors.Join(err, os.WriteFile(outsidePath, nil, 0o600), os.WriteFile(dir+"/inside", nil, 0o600), unix.Mkfifo(dir+"/pipe", 0o600),
		os.Symlink(outsidePath, dir+"/absolute"), os.Symlink("../../../../.."+outsidePath, dir+"/relative"), os.Symlink("/inside", dir+"/own"),
	); err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	for path, expected := range map[string]error{"/own": nil, "/absolute": os.ErrNotExist, "/relative": os.ErrNotExist, "/pipe": ErrNotRegular} {
		file, err := (&cacheEntry{rootDirectory: root}).openInRoot(path)
		if file.Close(); !errors.Is(err, expected) {
			t.Errorf("openInRoot(%s) returned %v, expected %v", path, err, expected)
		}
	}
}

func TestRefReleasesClosedObject(t *testing.T) {
	o, answerAddress := loadObject(t, NewCache(), compileLibrary(t))
	ref, weakObject := o.Ref, weak.Make(o)
	if name := ref.Symbolize(answerAddress)[0].Function; name != "answer" {
		t.Errorf("open object: Symbolize returned %q, expected \"answer\"", name)
	}
	o.close()
	// The goroutine that symbolized the address holds a reference until it exits.
	for start := time.Now(); weakObject.Value() != nil; runtime.GC() {
		if time.Since(start) > 10*time.Second {
			t.Fatal("the closed object was not garbage collected within 10 s")
		}
	}
	if name := ref.Symbolize(answerAddress)[0].Function; !strings.HasPrefix(name, "libanswer.so+0x") {
		t.Errorf("closed object: Symbolize returned %q, expected an address", name)
	}
}
