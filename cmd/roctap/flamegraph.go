package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/google/pprof/profile"
	"github.com/spf13/pflag"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/pprofout"
	"github.com/roctap/roctap/rocpd"
)

// addFlameGraphFlags adds the flags that set options to flags.
func addFlameGraphFlags(flags *pflag.FlagSet, options *export.FlameGraphOptions) {
	flags.StringVar(&options.SampleType, "sample-type", "",
		"the `TYPE` that a flame graph sums, such as "+export.IdleSampleType+", gpu, bytes or inuse_space (default: wall)")
	flags.BoolVar(&options.KeepsAllFrames, "all-frames", false, "keep the Python interpreter's native frames, and each frame without a symbol")
}

// loadProfiles returns the sum of the profiles or recordings called names. options is nil if no flag sets any. Warnings
// are printed to stderr.
func loadProfiles(names []string, options *replayOptions, stderr io.Writer) (*profile.Profile, error) {
	if len(names) == 1 && options == nil {
		return loadProfile(names[0]) // the profile of a run loads faster than its database
	}
	files, err := timebase.Open(resolveRecordingPaths(names))
	switch {
	case errors.Is(err, rocpd.ErrNotRocpd) && options != nil:
		return nil, fmt.Errorf("%w\na filter or --debug-path requires the recording, PREFIX.db", err)
	case errors.Is(err, rocpd.ErrNotRocpd), errors.Is(err, fs.ErrNotExist) && options == nil:
		return mergeProfileFiles(names)
	case err != nil:
		return nil, err
	case options == nil:
		options = &replayOptions{}
	}
	for _, warning := range files.Warnings() {
		printNotice(stderr, warning)
	}
	var mergedProfile *profile.Profile
	exporter := export.NewProfileFunc(files, func(p *profile.Profile) error {
		mergedProfile = p
		return nil
	})
	if err := replayFiltered(files, options, func(i int) event.Consumer { return exporter.StartStream(files[i]) }); err != nil {
		return nil, err
	}
	err = exporter.Close()
	return mergedProfile, err
}

func mergeProfileFiles(names []string) (*profile.Profile, error) {
	var profiles []*profile.Profile
	for _, name := range resolveRecordingPaths(names) {
		p, err := loadProfile(name)
		if err != nil {
			return nil, err
		}
		profiles = append(profiles, p)
	}
	return mergeProfiles(profiles...)
}

// mergeProfiles returns the sum of profiles, with the sample types that all of them have. It modifies profiles.
func mergeProfiles(profiles ...*profile.Profile) (*profile.Profile, error) {
	if err := profile.CompatibilizeSampleTypes(profiles); err != nil {
		return nil, fmt.Errorf("merge the profiles: %w", err)
	}
	return profile.Merge(profiles)
}

// loadProfile reads the file called name or, if that fails, the profile and then the database with the prefix name.
// A run that was killed has a database but no complete profile.
func loadProfile(name string) (*profile.Profile, error) {
	loadedProfile, err := readProfile(name)
	for _, suffix := range []string{profileSuffix, databaseSuffix} {
		path := strings.TrimSuffix(name, ".") + suffix
		if _, statErr := os.Stat(path); err != nil && statErr == nil {
			loadedProfile, err = readProfile(path)
		}
	}
	return loadedProfile, err
}

// readProfile reads path as a rocpd recording, which it converts, or as a pprof profile.
func readProfile(path string) (*profile.Profile, error) {
	builder := pprofout.New()
	err := rocpd.Replay(path, builder)
	if err == nil {
		return builder.Profile(), nil
	}
	if !errors.Is(err, rocpd.ErrNotRocpd) {
		return nil, err
	}
	if fileInfo, err := os.Stat(path); err != nil || !fileInfo.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	parsedProfile, err := parseProfileFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s is neither a rocpd recording nor a complete pprof profile: %w", path, err)
	}
	return parsedProfile, nil
}
