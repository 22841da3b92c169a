package textfmt

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// maxRangeListNumber is the largest number that a list may contain. Linux supports at most 8192 CPUs.
const maxRangeListNumber = 1<<16 - 1

var rangeDashPattern = regexp.MustCompile(`\s*-\s*`)

// ParseRangeList returns the numbers of the list text in ascending order, without duplicates.
// Commas and white space both separate items. An empty list is valid.
func ParseRangeList(text string) ([]int, error) {
	// Storing only the exclusive end for each start makes the cost independent of how much the ranges overlap.
	endByStart := make(map[int]int)
	maxEnd := 0
	for _, item := range SplitRangeList(text) {
		lowerBound, upperBound, err := parseRange(item)
		if err != nil {
			return nil, err
		}
		endByStart[lowerBound] = max(endByStart[lowerBound], upperBound+1)
		maxEnd = max(maxEnd, upperBound+1)
	}
	var numbers []int
	end := 0
	for n := range maxEnd {
		if end = max(end, endByStart[n]); n < end {
			numbers = append(numbers, n)
		}
	}
	return numbers, nil
}

// SplitRangeList splits the list text into its numbers and ranges, without validating them.
func SplitRangeList(text string) []string {
	return strings.FieldsFunc(rangeDashPattern.ReplaceAllString(text, "-"), func(r rune) bool {
		return r == ',' || r == 0 || unicode.IsSpace(r)
	})
}

// parseRange returns the inclusive bounds of item, which is a number or a range such as "0-3".
func parseRange(item string) (lowerBound, upperBound int, err error) {
	firstText, lastText, isRange := strings.Cut(item, "-")
	if !isRange {
		lastText = firstText
	}
	firstNumber, firstErr := strconv.ParseUint(firstText, 10, 16)
	lastNumber, lastErr := strconv.ParseUint(lastText, 10, 16)
	if firstErr != nil || lastErr != nil {
		return 0, 0, fmt.Errorf("%.40q is neither a number from 0 to %d nor a range such as 0-3", item, maxRangeListNumber)
	}
	if firstNumber > lastNumber {
		return 0, 0, fmt.Errorf("range %d-%d is descending: put the lower bound first", firstNumber, lastNumber)
	}
	return int(firstNumber), int(lastNumber), nil
}

// FormatRangeList formats numbers, which must be in ascending order, as a list. It is the inverse of [ParseRangeList].
func FormatRangeList(numbers []int) string {
	var items []string
	for i := 0; i < len(numbers); i++ {
		startIndex := i
		for i+1 < len(numbers) && numbers[i+1] == numbers[i]+1 {
			i++
		}
		item := strconv.Itoa(numbers[startIndex])
		if i > startIndex {
			item += "-" + strconv.Itoa(numbers[i])
		}
		items = append(items, item)
	}
	return strings.Join(items, ",")
}
