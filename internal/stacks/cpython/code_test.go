package cpython

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/roctap/roctap/internal/testbed"
)

func TestLinesMatchPython(t *testing.T) {
	for _, b := range listBuilds() {
		if b.isEmbedded {
			continue
		}
		t.Run(b.name, func(t *testing.T) {
			checkedCount := 0
			for line := range strings.Lines(testbed.RunCommand(t, b.prepareExecutable(t), "-I", "-S", "testdata/lines.py")) {
				var expected struct {
					Name      string
					Minor     uint8
					FirstLine int
					Table     []byte
					Ranges    [][3]int // start and end in bytes, and the line
				}
				testbed.RequireNoError(t, json.Unmarshal([]byte(line), &expected))
				c := code{lineTable: expected.Table, minorVersion: expected.Minor, firstLine: expected.FirstLine}
				for _, r := range expected.Ranges {
					for offset := r[0]; offset < r[1]; offset += 2 {
						if got := c.findLine(offset / 2); got != r[2] {
							t.Fatalf("%s+%d: got line %d, expected %d", expected.Name, offset, got, r[2])
						}
						checkedCount++
					}
				}
			}
			if checkedCount < 1000 {
				t.Errorf("%d instructions were checked, expected at least 1000", checkedCount)
			}
		})
	}
}

func FuzzCode(f *testing.F) {
	f.Add([]byte("\x80\x00\xf0\x41\x02\x01\x01\x01\xe8\x03\xf8\xd8\x04\x08"), uint16(2), uint8(2))
	f.Add([]byte("\x04\x01\x00\x7f\x02\x80\x06\xff"), uint16(3), uint8(4))
	f.Fuzz(func(t *testing.T, data []byte, instructionIndex uint16, width uint8) {
		for _, minorVersion := range []uint8{10, 11} {
			c := code{lineTable: data, minorVersion: minorVersion, firstLine: 7}
			expectedLine := c.findLine(int(instructionIndex))
			c.lineTable = data[:len(data)/2]
			if got := c.findLine(int(instructionIndex)); got != 0 && got != expectedLine {
				t.Errorf("3.%d: a truncated table returned line %d, expected %d", minorVersion, got, expectedLine)
			}
		}
		if decoded := decodeString(data, int(width)); !utf8.ValidString(decoded) {
			t.Errorf("decodeString returned %q, expected valid UTF-8", decoded)
		}
	})
}
