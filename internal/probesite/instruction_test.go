package probesite

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

func TestDecodeCommonEncodingMatchesX86asm(t *testing.T) {
	prefixes := []string{"", "\x41", "\x48", "\x4f", "\x64", "\x64\x48", "\x66", "\x66\x41", "\x66\x48", "\x66\x66\x48", "\x67"}
	comparedCount := 0
	for _, prefix := range prefixes {
		for _, escape := range []string{"", "\x0f"} {
			for _, sib := range []byte{0x24, 0xe5} {
				code := append([]byte(prefix+escape), 0, 0, sib, 0x81, 0x82, 0x83, 0x84, 5, 6, 7, 8, 9, 10, 11, 12)
				for opcodeAndModRM := range 1 << 16 {
					byteOrder.PutUint16(code[len(prefix+escape):], uint16(opcodeAndModRM))
					length, kind, displacement := decodeCommonEncoding(code)
					if length == 0 {
						continue
					}
					comparedCount++
					if expectedLength, expectedKind, expectedDisplacement := decodeGeneric(code); expectedLength != length || expectedKind != kind || expectedDisplacement != displacement {
						t.Fatalf("instruction % x has length %d, flow %d and displacement %d; expected x86asm's %d, %d and %d", code, length, kind, displacement, expectedLength, expectedKind, expectedDisplacement)
					}
				}
			}
		}
	}
	if comparedCount < 100_000 {
		t.Errorf("only %d encodings were compared, expected at least 100,000", comparedCount)
	}
}

// The C library has hand-written assembly and every vector extension. Each decoded instruction boundary must match
// objdump's.
func TestDecodeFunctionMatchesObjdump(t *testing.T) {
	path := strings.TrimSpace(testbed.RunCommand(t, "gcc", "-print-file-name=libc.so.6"))
	library, disassembly := openLibrary(t, path), runObjdump(t, path)
	for address := range disassembly {
		library.findFunction(address)
	}
	fullyDecodedCount := 0
	for _, f := range library.functions {
		// The FDE of the signal trampoline intentionally starts one byte early.
		if row, _ := library.frames.FindRow(f.start); !row.IsSignalFrame {
			assertFunctionBoundaries(t, f, disassembly)
		}
		if f.isFullyDecoded() {
			fullyDecodedCount++
		}
	}
	if fullyDecodedCount < len(library.functions)*9/10 || fullyDecodedCount == 0 {
		t.Errorf("only %d of %d functions were fully decoded, expected at least 90%%", fullyDecodedCount, len(library.functions))
	}
}

func TestInstructionProbeClassification(t *testing.T) {
	const rejected, slow, fast = "rejected", "slow", "fast"
	for _, test := range []struct{ name, code, expected string }{
		{"push %rbp", "55", fast},
		{"push %r15", "41 57", fast},
		{"nop", "90", fast},
		{"jne", "0f 85 00 01 00 00", fast},
		{"jmp", "eb 10", fast},
		{"addr32 call", "67 e8 00 01 00 00", fast},
		{"push $0", "6a 00", slow},
		{"endbr64", "f3 0f 1e fa", slow},
		{"rep ret", "f3 c3", slow},
		{"mov %fs:0x28,%rax", "64 48 8b 04 25 28 00 00 00", slow},
		{"jmp *0x128(%rax)", "ff a0 28 01 00 00", slow},
		{"notrack jmp *%rax", "3e ff e0", rejected},
		{"jne, with a hint", "2e 75 10", rejected},
		{"lock addl", "f0 83 00 01", rejected},
		{"cs nopw", "66 2e 0f 1f 84 00 00 00 00 00", rejected},
		{"five-byte nop", "0f 1f 44 00 00", rejected},
		{"xchg %eax,%r8d", "41 90", rejected},
		{"mov %eax,%ss", "8e d0", rejected},
		{"vmovups", "c5 f8 11 07", rejected},
		{"data16 jmp", "66 e9 00 01 00 00", rejected},
		{"jrcxz", "e3 10", rejected},
		{"syscall", "0f 05", rejected},
		{"int3", "cc", rejected},
		{"ud2", "0f 0b", rejected},
		{"truncated", "48 8b 84 24 00", rejected},
	} {
		code, err := hex.DecodeString(strings.ReplaceAll(test.code, " ", ""))
		testbed.RequireNoError(t, err)
		library, got := &Library{supportsShadowStack: func() bool { return false }}, rejected
		if i, ok := decodeInstruction(code, 0); ok && library.isEmulated(i) {
			got = fast
		} else if ok && isSteppable(i) {
			got = slow
		}
		if got != test.expected {
			t.Errorf("%s is %s, expected %s", test.name, got, test.expected)
		}
	}
}
