package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/roctap/roctap/internal/stream/filter"
	"github.com/roctap/roctap/internal/textfmt"
)

// replayOptions selects the events that are read from recordings, and the files that symbolize their stacks.
type replayOptions struct {
	filter.Filter
	debugPaths []string
}

// forBaseline returns the options for the recordings of --base. They select no PIDs, which differ between runs.
func (o *replayOptions) forBaseline() *replayOptions {
	return &replayOptions{filter.Filter{From: o.From, To: o.To, Ranks: o.Ranks, GPUs: o.GPUs}, o.debugPaths}
}

// addReplayFlags adds the flags of the commands that read recordings to flags, and returns the options that they set.
func addReplayFlags(flags *pflag.FlagSet) *replayOptions {
	f := &replayOptions{}
	flags.Var(&f.From, "from", "skip events that start before this time: 90, 1m30s or 14:05:30")
	flags.Var(&f.To, "to", "skip events that start at or after this time")
	flags.VarP((*pidList)(&f.PIDs), "pid", "p", "keep only these processes")
	flags.Var((*rankList)(&f.Ranks), "rank", "keep only the processes of these ranks: 3, or 0,4-7")
	flags.Var((*gpuList)(&f.GPUs), "gpu", "keep only the copies, kernels, allocations and readings of these GPUs, by index or PCI address")
	flags.StringArrayVar(&f.debugPaths, "debug-path", nil, "symbolize stripped frames from the debug files in `PATH`; may be repeated")
	return f
}

// rankList is a repeatable flag value that accepts ranks as reports print them, such as "rank 1".
type rankList []int

func (l *rankList) Set(text string) error {
	ranks, err := textfmt.ParseRangeList(strings.NewReplacer("ranks", "", "rank", "").Replace(strings.ToLower(text)))
	if err != nil || len(ranks) == 0 {
		return errors.New("specify ranks such as 3 or 0,4-7")
	}
	*l = append(*l, ranks...)
	return nil
}

func (l *rankList) String() string { return textfmt.FormatRangeList(slices.Sorted(slices.Values(*l))) }
func (l *rankList) Type() string   { return "LIST" }

// gpuList is a repeatable flag value that accepts GPUs as reports print them, such as "GPU 1".
type gpuList string

func (l *gpuList) Set(text string) error {
	text = strings.TrimSpace(strings.ReplaceAll(strings.ToLower(text), "gpu", ""))
	if text == "" {
		return errors.New("specify GPUs such as 0, 0,2-3 or c1:00.0")
	}
	*l = gpuList(strings.TrimPrefix(string(*l)+","+text, ","))
	return nil
}

func (l *gpuList) String() string { return string(*l) }
func (l *gpuList) Type() string   { return "LIST" }
