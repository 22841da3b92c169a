package waves

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadClocksAcceptsNumberEncodings(t *testing.T) {
	readClocksFromJSON := func(content string) ([]cycleConverter, error) {
		d := Dispatch{directory: t.TempDir()}
		if err := os.WriteFile(filepath.Join(d.directory, "realtime.json"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return d.readClocks([][]Wave{{{}}})
	}
	for _, content := range []string{
		`{"metadata": {"frequency": 100000000}, "SE0": [[0, 50], [200, 60]]}`,
		`{"metadata": {"frequency": "100000000"}, "SE0": [["0", "50"], ["200", " 60"]]}`,
		`{"metadata": {"frequency": 1e8}, "SE0": [[0.0, 50.0], [2e2, "60.0"]]}`,
	} {
		if converters, err := readClocksFromJSON(content); err != nil || len(converters) != 1 || converters[0](100) != 550 {
			t.Errorf("readClocks of %s returned the error %v, expected one converter that maps cycle 100 to 550 ns", content, err)
		}
	}
	for _, invalidValue := range []string{`"soon"`, "-1", "1e30", "null"} {
		_, err := readClocksFromJSON(`{"metadata": {"frequency": 1}, "SE0": [[0, 50], [200, ` + invalidValue + `]]}`)
		if err == nil || !strings.Contains(err.Error(), "invalid value of SE0") {
			t.Errorf("readClocks with %s returned %v, expected an error for the invalid value of SE0", invalidValue, err)
		}
	}
}
