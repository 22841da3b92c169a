package probesite

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
)

func openLibrary(t testing.TB, path string) *Library {
	t.Helper()
	r, err := os.Open(path)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { r.Close() })
	file, err := elffile.New(r)
	testbed.RequireNoError(t, err)
	frames, err := ehframe.New(file)
	testbed.RequireNoError(t, err)
	return NewLibrary(file, frames)
}

func listExportedFunctions(t testing.TB, path string) (names []string) {
	t.Helper()
	file, err := elf.Open(path)
	testbed.RequireNoError(t, err)
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	testbed.RequireNoError(t, err)
	for _, s := range symbols {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && s.Section != elf.SHN_UNDEF {
			names = append(names, s.Name)
		}
	}
	return names
}

// compileTestdata compiles source, a file in testdata, and returns the path of the output.
func compileTestdata(t testing.TB, compiler, source string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), strings.TrimSuffix(source, filepath.Ext(source)))
	testbed.RunCommand(t, compiler, append(flags, "-o", path, filepath.Join("testdata", source))...)
	return path
}

// tracee is testdata/driver.c running under ptrace, with breakpoints in place of uprobes.
type tracee struct {
	t             testing.TB
	library       *Library
	pid           int
	currentCall   string // the call in progress
	memory        *os.File
	bias          uint64
	originalBytes map[uint64]byte // keyed by runtime address
	exits         map[uint64]Exit // keyed by runtime address
}

// startTracee starts driver and runs it until it has loaded library.
func startTracee(t testing.TB, driver *exec.Cmd, library string, calls ...string) *tracee {
	t.Helper()
	runtime.LockOSThread() // ptrace requests must come from the thread that started the tracee
	driver.Args = append(append(driver.Args, library), calls...)
	driver.Stderr, driver.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Ptrace: true}
	testbed.RequireNoError(t, driver.Start())
	t.Cleanup(func() {
		_ = driver.Process.Kill()
		_ = driver.Wait()
		runtime.UnlockOSThread()
	})
	p := &tracee{t: t, library: openLibrary(t, library), pid: driver.Process.Pid, originalBytes: map[uint64]byte{}, exits: map[uint64]Exit{}}
	p.waitForTrap()
	p.bias = p.continueToTrap().Rax
	memory, err := os.OpenFile(fmt.Sprintf("/proc/%d/mem", p.pid), os.O_RDWR, 0)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { memory.Close() })
	p.memory = memory
	return p
}

// ReadAt reads the tracee's memory at a link-time address of its library.
func (p *tracee) ReadAt(data []byte, address int64) (int, error) {
	return p.memory.ReadAt(data, address+int64(p.bias))
}

func (p *tracee) waitForTrap() {
	var status syscall.WaitStatus
	_, err := syscall.Wait4(p.pid, &status, 0, nil)
	testbed.RequireNoError(p.t, err)
	if status.StopSignal() != syscall.SIGTRAP {
		p.t.Fatalf("the driver did not trap in %q: wait status %#x", p.currentCall, status)
	}
}

// continueToTrap resumes the tracee until the next trap, and returns the registers at the trapping instruction.
func (p *tracee) continueToTrap() (registers syscall.PtraceRegs) {
	testbed.RequireNoError(p.t, syscall.PtraceCont(p.pid, 0))
	p.waitForTrap()
	testbed.RequireNoError(p.t, syscall.PtraceGetRegs(p.pid, &registers))
	registers.Rip--
	return registers
}

func (p *tracee) swapByte(address uint64, b byte) byte {
	var originalByte [1]byte
	_, err := p.memory.ReadAt(originalByte[:], int64(address))
	testbed.RequireNoError(p.t, err)
	_, err = p.memory.WriteAt([]byte{b}, int64(address))
	testbed.RequireNoError(p.t, err)
	return originalByte[0]
}

func (p *tracee) hasBreakpoint(address uint64) bool {
	_, ok := p.originalBytes[address]
	return ok
}

func (p *tracee) setBreakpoint(offset uint64) uint64 {
	address, _ := p.library.file.OffsetToAddress(offset)
	address += p.bias
	if !p.hasBreakpoint(address) {
		p.originalBytes[address] = p.swapByte(address, 0xcc)
	}
	return address
}

func (p *tracee) stepOverBreakpoint(registers syscall.PtraceRegs) {
	breakpoint := p.swapByte(registers.Rip, p.originalBytes[registers.Rip])
	testbed.RequireNoError(p.t, syscall.PtraceSetRegs(p.pid, &registers))
	testbed.RequireNoError(p.t, syscall.PtraceSingleStep(p.pid))
	p.waitForTrap()
	p.swapByte(registers.Rip, breakpoint)
}

func (p *tracee) readUint32(address uint64) uint32 {
	var word [4]byte
	_, err := p.memory.ReadAt(word[:], int64(address))
	testbed.RequireNoError(p.t, err)
	return byteOrder.Uint32(word[:])
}

func toDWARFOrder(r syscall.PtraceRegs) [16]uint64 {
	return [...]uint64{r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15}
}

func (p *tracee) evaluateOperand(o Operand, registers syscall.PtraceRegs) uint64 {
	if o.Kind == Constant {
		return uint64(o.Offset)
	}
	effectiveAddress := toDWARFOrder(registers)[o.Register] + uint64(o.Offset)
	if o.Kind == Indirect {
		return uint64(p.readUint32(effectiveAddress))
	}
	return effectiveAddress
}

// unpackFlags returns the value of the flags register that corresponds to bit n of a [Condition].
func unpackFlags(n int) (flags uint64) {
	for i, bit := range []int{0, 2, 6, 7, 11} {
		flags |= uint64(n>>i&1) << bit
	}
	return flags
}

func isSkipped(exit Exit, flags uint64) bool {
	for n := range 32 {
		if flags&unpackFlags(31) == unpackFlags(n) {
			return exit.SkipIf>>n&1 != 0
		}
	}
	return false
}

func (p *tracee) readProgress() uint32 {
	if symbol, ok := p.library.file.LookupExport("progress"); ok {
		return p.readUint32(p.bias + symbol.Address)
	}
	return 0
}

// probeExits sets breakpoints on the exits of export and returns its sites. The breakpoints remain for all later calls.
func (p *tracee) probeExits(export string) Body {
	body, err := p.library.FindBody(export, p)
	testbed.RequireNoError(p.t, err)
	for _, exit := range body.Exits {
		address := p.setBreakpoint(exit.Offset)
		if existingExit, ok := p.exits[address]; ok && existingExit != exit {
			p.t.Errorf("%s: exits %+v and %+v share an offset", export, exit, existingExit)
		}
		p.exits[address] = exit
	}
	return body
}

// callResult is the result of a traced call.
type callResult struct {
	status    uint32 // the actual return value
	hasExited bool   // an exit matched the call's frame
	isFast    bool   // hasExited, and the call hit no slow exit
}

// traceCall runs the driver's next call, and compares the values at the probe sites with the actual arguments and
// result.
func (p *tracee) traceCall(call string) callResult {
	p.currentCall = call
	export, _, _ := strings.Cut(call, ",")
	entry, ok := p.library.FindEntry(export)
	if !ok {
		p.t.Fatalf("%s has no entry", export)
	}
	body := p.probeExits(export)
	entries, entryHitCount := map[uint64]Entry{p.setBreakpoint(entry.Offset): entry}, 0
	if body.InnerEntry != nil {
		entries[p.setBreakpoint(body.InnerEntry.Offset)] = *body.InnerEntry
	}

	callRegisters := p.continueToTrap()
	for ; p.hasBreakpoint(callRegisters.Rip); callRegisters = p.continueToTrap() { // the driver is preparing arguments
		p.stepOverBreakpoint(callRegisters)
	}
	callRegisters.Rsp -= 8 // for the return address
	result, progress := callResult{isFast: true}, uint32(0)
	for {
		registers := p.continueToTrap()
		if !p.hasBreakpoint(registers.Rip) {
			if result.hasExited && (result.status != uint32(registers.Rax) || progress != p.readProgress()) {
				p.t.Errorf("%s: the exit had status %d at progress %d, but the call returned %d at progress %d",
					call, result.status, progress, uint32(registers.Rax), p.readProgress())
			}
			if entryHitCount != len(entries) || body.IsComplete && !result.hasExited {
				p.t.Errorf("%s: %d hits on %d entries; complete: %t, exit hit: %t", call, entryHitCount, len(entries), body.IsComplete, result.hasExited)
			}
			return callResult{uint32(registers.Rax), result.hasExited, result.hasExited && result.isFast}
		}
		exit, isExit := p.exits[registers.Rip]
		if entry, ok := entries[registers.Rip]; ok {
			entryHitCount++
			got, expected := toDWARFOrder(registers), toDWARFOrder(callRegisters)
			got[rsp] += uint64(entry.StackDepth)
			got[rax], got[r10], got[r11] = expected[rax], expected[r10], expected[r11]
			if got != expected || isExit {
				p.t.Errorf("%s: registers at %+v are\n%x, expected\n%x; is an exit: %t", call, entry, got, expected, isExit)
			}
		}
		if isExit && !isSkipped(exit, registers.Eflags) && p.evaluateOperand(exit.Frame, registers) == callRegisters.Rsp {
			if result.isFast = result.isFast && exit.IsFast; !result.hasExited {
				result.hasExited, result.status, progress = true, uint32(p.evaluateOperand(exit.Status, registers)), p.readProgress()
			}
		}
		p.stepOverBreakpoint(registers)
	}
}
