package textfmt

import (
	"slices"
	"strings"
	"testing"
)

func TestParseRangeListSortsAndDeduplicates(t *testing.T) {
	for text, expected := range map[string][]int{
		"":              nil,
		"\n":            nil,
		"0-3,8\n":       {0, 1, 2, 3, 8},
		" 8 , 0 - 2,":   {0, 1, 2, 8},
		"1 2\r\n3\x00":  {1, 2, 3},
		"2-4,2,3-5,007": {2, 3, 4, 5, 7},
		"65535":         {maxRangeListNumber},
	} {
		if got, err := ParseRangeList(text); err != nil || !slices.Equal(got, expected) {
			t.Errorf("ParseRangeList(%q) = %v, %v; expected %v", text, got, err, expected)
		}
	}
}

func TestParseRangeListReportsInvalidItem(t *testing.T) {
	for text, expected := range map[string]string{
		"0,x":          `"x" is neither`,
		"-1":           `"-1" is neither`,
		"1-":           `"1-" is neither`,
		"1-2-3":        `"1-2-3" is neither`,
		"0-4000000000": "from 0 to 65535",
		"3-1":          "3-1 is descending",
	} {
		if _, err := ParseRangeList(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("ParseRangeList(%q) fails with %v, expected %q", text, err, expected)
		}
	}
}

func TestFormatRangeListMergesConsecutiveNumbers(t *testing.T) {
	if got, expected := FormatRangeList([]int{0, 1, 2, 5, 7, 8}), "0-2,5,7-8"; got != expected {
		t.Errorf("FormatRangeList returned %q, expected %q", got, expected)
	}
}

func FuzzRangeListRoundTrip(f *testing.F) {
	f.Add("0-3, 8\n")
	f.Fuzz(func(t *testing.T, text string) {
		numbers, err := ParseRangeList(text)
		if err != nil {
			return
		}
		if reparsedNumbers, err := ParseRangeList(FormatRangeList(numbers)); err != nil || !slices.Equal(reparsedNumbers, numbers) {
			t.Errorf("the round trip of %v returns %v, %v; expected the same numbers and no error", numbers, reparsedNumbers, err)
		}
	})
}
