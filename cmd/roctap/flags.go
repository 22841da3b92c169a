package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/roctap/roctap/internal/textfmt"
)

// pidList is a repeatable flag value that accepts the output of pgrep and pidof.
type pidList []int

func (l *pidList) Set(text string) error {
	items := textfmt.SplitRangeList(text)
	if len(items) == 0 {
		return errors.New("the PID list is empty; check that pgrep or pidof matched a process")
	}
	for _, item := range items {
		pid, err := strconv.ParseUint(item, 10, 31)
		if err != nil || pid == 0 {
			return fmt.Errorf("%q is not a PID; for a name, use -p \"$(pgrep NAME)\"", item)
		}
		*l = append(*l, int(pid))
	}
	return nil
}

func (l *pidList) String() string { return textfmt.FormatRangeList(*l) }
func (l *pidList) Type() string   { return "PID" }

// positiveDuration is a flag value for a duration above zero. A number without a unit is in seconds.
type positiveDuration time.Duration

func (d *positiveDuration) Set(text string) error {
	value, err := textfmt.ParseDuration(text)
	if errors.Is(err, textfmt.ErrAmbiguous) {
		return err
	}
	if err != nil || value <= 0 {
		return errors.New("specify a positive duration, such as 30, 500ms, 30s, 5m or 1h30m")
	}
	*d = positiveDuration(value)
	return nil
}

func (d *positiveDuration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *positiveDuration) Type() string { return "TIME" }

// defaultMonitorOverheadPercent is the budget of the commands that trace whole machines by default.
const defaultMonitorOverheadPercent = 2

// overheadBudget is a flag value for a percentage, with or without "%", or "none", which is stored as zero.
type overheadBudget float64

func (b *overheadBudget) Set(argument string) error {
	if argument = strings.TrimSpace(argument); strings.EqualFold(argument, "none") {
		*b = 0
		return nil
	}
	if err := textfmt.CheckSeparators(argument); err != nil {
		return err
	}
	numeral := strings.TrimSpace(strings.TrimSuffix(argument, "%"))
	percent, err := strconv.ParseFloat(numeral, 64)
	if err != nil || strings.Trim(numeral, "0123456789.") != "" || percent == 0 || percent > 100 {
		return errors.New("specify a percentage above 0 and up to 100, such as 2 or 0.5%, or none for no limit")
	}
	*b = overheadBudget(percent)
	return nil
}

func (b *overheadBudget) String() string {
	if *b == 0 {
		return "none"
	}
	return fmt.Sprintf("%g%%", float64(*b))
}

func (b *overheadBudget) Type() string { return "PERCENT|none" }

// decimalValue is a flag value for an integer in base 10. The integer flags of pflag parse 010 as octal.
type decimalValue[T int | uint16 | uint32] struct{ target *T }

// newDecimalValue sets *target to defaultValue, and returns a flag value that stores into it.
func newDecimalValue[T int | uint16 | uint32](target *T, defaultValue T) decimalValue[T] {
	*target = defaultValue
	return decimalValue[T]{target}
}

func (v decimalValue[T]) Set(text string) error {
	if err := textfmt.CheckSeparators(text); err != nil {
		return err
	}
	number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return errors.New("specify a decimal integer without a unit")
	}
	if err != nil || int64(T(number)) != number {
		return errors.New("the value is out of range")
	}
	*v.target = T(number)
	return nil
}

func (v decimalValue[T]) String() string { return fmt.Sprint(*v.target) }
func (v decimalValue[T]) Type() string   { return "int" }
