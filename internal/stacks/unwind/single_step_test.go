package unwind

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/arch/x86/x86asm"

	"github.com/roctap/roctap/internal/testbed"
)

// TestUnwindAtEveryInstruction single-steps a program, and compares each stack with a shadow stack of the executed
// calls.
func TestUnwindAtEveryInstruction(t *testing.T) {
	for name, flags := range map[string][]string{
		"dynamic":                         {"-s", "-Wl,-z,lazy"},
		"static, with no CFI for the PLT": {"-static", "-Wl,--no-ld-generated-unwind-info"},
	} {
		t.Run(name, func(t *testing.T) {
			var unwinder Unwinder
			var stack Stack
			reasonCounts := map[StopReason]int{}
			singleStepProgram(t, buildProgram(t, "frames.c", flags...), func(snapshot *Snapshot, locate Locator, expected []uint64) {
				unwinder.Unwind(snapshot, locate, &stack)
				reasonCounts[stack.StopReason]++
				table, address := locate(snapshot.IP)
				plt, ok := table.File().LookupSection(".plt")
				isInPLT := ok && address-plt.Address < uint64(plt.Size())
				if !matchesExpectedPCs(&stack, expected) || isInPLT && stack.StopReason != StopRoot {
					t.Errorf("at %#x in %q: got %x (%s), expected %x", address, table.File().Soname(), stack.collectPCs(), stack.StopReason, expected)
				}
			})
			// GCC's startup files have no CFI.
			if reasonCounts[StopRoot] < 2000 || reasonCounts[StopNoUnwindInfo] > 300 || reasonCounts[StopUnsupportedRule] > 2 || len(reasonCounts) > 3 {
				t.Errorf("the stop reason counts are %v, expected at least 2000 roots, at most 300 without unwind information and at most 2 unsupported rules", reasonCounts)
			}
		})
	}
}

// matchesExpectedPCs reports whether the PCs of stack equal expected or, if stack is truncated, are a prefix of
// expected.
func matchesExpectedPCs(stack *Stack, expected []uint64) bool {
	got := stack.collectPCs()
	if stack.StopReason != StopRoot {
		return len(got) <= len(expected) && slices.Equal(got, expected[:len(got)])
	}
	return slices.Equal(got, expected)
}

// singleStepProgram runs program from the loader's entry point until it exits, and calls visit for the first three
// executions of each instruction.
func singleStepProgram(t *testing.T, program string, visit func(snapshot *Snapshot, locate Locator, expected []uint64)) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := exec.Command(program)
	cmd.SysProcAttr, cmd.Env = &syscall.SysProcAttr{Ptrace: true}, []string{}
	testbed.RequireNoError(t, cmd.Start())
	pid := cmd.Process.Pid
	var status syscall.WaitStatus
	testbed.Must(syscall.Wait4(pid, &status, 0, nil))
	memory := testbed.Must(os.Open(fmt.Sprintf("/proc/%d/mem", pid)))
	defer memory.Close()

	type call struct{ pc, sp uint64 }
	var calls []call
	var locate Locator
	visitCounts := map[uint64]int{}
	tables, stackBuffer, codeBuffer := tableCache{}, make([]byte, 16<<10), make([]byte, 15)
	for status.Stopped() {
		var registers syscall.PtraceRegs
		testbed.RequireNoError(t, syscall.PtraceGetRegs(pid, &registers))
		if locate == nil {
			locate = tables.newLocator(testbed.Must(testbed.Must(procfs.NewProc(pid)).ProcMaps()))
		}
		calls = slices.DeleteFunc(calls, func(c call) bool { return c.sp <= registers.Rsp })
		expected := []uint64{registers.Rip}
		for _, c := range slices.Backward(calls) {
			expected = append(expected, c.pc)
		}
		if visitCounts[registers.Rip]++; visitCounts[registers.Rip] <= 3 {
			size, _ := memory.ReadAt(stackBuffer, int64(registers.Rsp))
			visit(&Snapshot{IP: registers.Rip, Stack: stackBuffer[:size], Registers: [16]uint64{
				registers.Rax, registers.Rdx, registers.Rcx, registers.Rbx, registers.Rsi, registers.Rdi, registers.Rbp, registers.Rsp, registers.R8, registers.R9, registers.R10, registers.R11, registers.R12, registers.R13, registers.R14, registers.R15,
			}}, locate, expected)
		}

		size, _ := memory.ReadAt(codeBuffer, int64(registers.Rip))
		switch inst, _ := x86asm.Decode(codeBuffer[:size], 64); inst.Op {
		case x86asm.CALL:
			calls = append(calls, call{registers.Rip + uint64(inst.Len), registers.Rsp})
		case x86asm.SYSCALL:
			locate = nil
		}
		testbed.RequireNoError(t, syscall.PtraceSingleStep(pid))
		testbed.Must(syscall.Wait4(pid, &status, 0, nil))
	}
}
