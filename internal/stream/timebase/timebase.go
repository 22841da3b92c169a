// Package timebase aligns recordings on one time axis, which is the clock of the recording that starts first.
package timebase

import (
	"cmp"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/rocpd"
)

// File is a recording and its alignment with the axis.
type File struct {
	// IsFiltered is set by a caller that replays only a part of the file.
	IsFiltered bool

	Path string
	event.Recording
	End event.Time
	// ClockOffset is added to the file's times to convert them to the axis.
	ClockOffset time.Duration
	// Unsynchronized is set if the file's clock cannot be related to those of the other files. The file is then aligned with their
	// start.
	Unsynchronized bool
	// Origin is the start of the axis on the file's clock. WallOrigin is the same instant on the wall clock, or zero if
	// unknown.
	Origin     event.Time
	WallOrigin time.Time
}

// Files are the inputs of an export or a report.
type Files []*File

// maxWallClockStep is the largest adjustment of the wall clock between two recordings that are considered to share a boot.
const maxWallClockStep = time.Second

// Open reads the metadata of the recordings at paths, which must not be empty, and returns them in order of start time.
// A merged file or a package of AMD's tools gives one File for each of its recordings.
// Recordings from one boot of one node keep their exact offsets. The others are aligned by their wall clocks.
func Open(paths []string) (Files, error) {
	var recordingPaths []string
	for _, path := range paths {
		members, err := rocpd.ListRecordings(path)
		if err != nil {
			return nil, err
		}
		recordingPaths = append(recordingPaths, members...)
	}
	var files Files
	for _, path := range recordingPaths {
		recording, end, err := rocpd.Describe(path)
		if err != nil {
			return nil, err
		}
		files = append(files, &File{Path: path, Recording: *recording, End: end})
	}
	// Files with a wall clock are aligned first, so that a file without one can use the offset of another from its node.
	slices.SortStableFunc(files, func(a, b *File) int {
		if a.WallStart.IsZero() || b.WallStart.IsZero() {
			return cmp.Or(b.WallStart.Compare(a.WallStart), cmp.Compare(a.Start, b.Start))
		}
		return a.WallStart.Compare(b.WallStart)
	})
	for i, file := range files[1:] {
		file.alignWith(files[:i+1])
	}
	slices.SortStableFunc(files, func(a, b *File) int { return cmp.Compare(a.ToAxisTime(a.Start), b.ToAxisTime(b.Start)) })
	files.setOrigin()
	return files, nil
}

// setOrigin makes the first file's clock the axis.
func (files Files) setOrigin() {
	start, axisOffset := files[0].Start, files[0].ClockOffset
	var wallOrigin time.Time
	for _, file := range files {
		file.ClockOffset -= axisOffset
		file.Origin = start.Add(-file.ClockOffset)
		if wallOrigin.IsZero() && !file.WallStart.IsZero() {
			wallOrigin = file.WallStart.Add(file.Origin.Sub(file.Start))
		}
	}
	for _, file := range files {
		if !file.Unsynchronized {
			file.WallOrigin = wallOrigin
		}
	}
}

func (f *File) alignWith(alignedFiles Files) {
	firstFile := alignedFiles[0]
	if f.ClockOffset, f.Unsynchronized = firstFile.Start.Sub(f.Start), f.WallStart.IsZero(); !f.Unsynchronized {
		f.ClockOffset += f.WallStart.Sub(firstFile.WallStart)
	}
	for _, other := range alignedFiles {
		if other.Node.Hostname == f.Node.Hostname && (f.Unsynchronized || (other.ClockOffset-f.ClockOffset).Abs() < maxWallClockStep) {
			f.ClockOffset, f.Unsynchronized = other.ClockOffset, other.Unsynchronized
			return
		}
	}
}

// SharesEventsWith reports whether f and other contain a common interval of one recording, as a copy or an export and its original
// do.
func (f *File) SharesEventsWith(other *File) bool {
	// A recording reads both clocks once, and an export with a later start advances both by the same amount.
	hasSameClocks := !f.WallStart.IsZero() && f.WallStart.Sub(other.WallStart) == f.Start.Sub(other.Start)
	return f.Node == other.Node && (f.Start == other.Start || hasSameClocks && f.Start < other.End && other.Start < f.End)
}

// ToAxisTime converts t from the file's clock to nanoseconds on the axis.
func (f *File) ToAxisTime(t event.Time) int64 { return int64(t.Add(f.ClockOffset)) }

// ToWallClock converts t from the file's clock to the wall clock. It returns the zero time if the wall clock is unknown.
func (f *File) ToWallClock(t event.Time) time.Time {
	if f.WallOrigin.IsZero() {
		return time.Time{}
	}
	return f.WallOrigin.Add(t.Sub(f.Origin))
}

// EstimateProgress estimates the completed fraction of a replay, from 0 to 1, when the file at fileIndex has reached watermark.
func (files Files) EstimateProgress(fileIndex int, watermark event.Time) float64 {
	file := files[fileIndex]
	fileFraction := float64(watermark.Sub(file.Start)) / float64(max(file.End.Sub(file.Start), 1))
	return (float64(fileIndex) + min(max(fileFraction, 0), 1)) / float64(len(files))
}

// Warnings returns a message for each file whose clock could not be aligned.
func (files Files) Warnings() (warnings []string) {
	for _, file := range files {
		if file.Unsynchronized {
			warnings = append(warnings, "The clock of "+file.Path+" cannot be related to the other nodes', so its node is shown as starting with them.")
		}
	}
	return warnings
}
