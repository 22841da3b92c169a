package smi

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// textFile is a sysfs file with one metric, whose unit is the same for every GPU.
type textFile struct {
	metric  Metric
	path    string
	divisor float64 // file units per metric unit
	// extractNumber returns the text of the reading in content, which is empty if there is none.
	extractNumber func(content []byte) []byte
}

// listTextFiles returns the files that may hold metrics of the device at dir. Of two for one metric, the preferred
// one comes first.
//
// Two files are deliberately omitted. Each read of pcie_bw sleeps for a second,
// and current_link_speed describes only the link to the bridge that most cards have on board.
func listTextFiles(dir string) []textFile {
	files := []textFile{
		{GFXBusy, filepath.Join(dir, "gpu_busy_percent"), 1, extractFirstLine},
		{MemoryBusy, filepath.Join(dir, "mem_busy_percent"), 1, extractFirstLine},
		{VCNBusy, filepath.Join(dir, "vcn_busy_percent"), 1, extractFirstLine},
		{VRAMUsed, filepath.Join(dir, "mem_info_vram_used"), 1, extractFirstLine},
		{VRAMTotal, filepath.Join(dir, "mem_info_vram_total"), 1, extractFirstLine},
		{GTTUsed, filepath.Join(dir, "mem_info_gtt_used"), 1, extractFirstLine},
		{SOCClock, filepath.Join(dir, "pp_dpm_socclk"), 1, newLevelExtractor("", "Mhz")},
		{PCIeSpeed, filepath.Join(dir, "pp_dpm_pcie"), 1e-3, newLevelExtractor("", "GT/s,")},
		{PCIeWidth, filepath.Join(dir, "pp_dpm_pcie"), 1, newLevelExtractor("x", "")},
	}
	monitors, _ := os.ReadDir(filepath.Join(dir, "hwmon"))
	for _, monitor := range monitors {
		files = append(files, listHwmonFiles(filepath.Join(dir, "hwmon", monitor.Name()))...)
	}
	return files
}

func listHwmonFiles(dir string) []textFile {
	files := []textFile{
		{Power, filepath.Join(dir, "power1_input"), 1e6, extractFirstLine},
		{Power, filepath.Join(dir, "power1_average"), 1e6, extractFirstLine},
		{PowerCap, filepath.Join(dir, "power1_cap"), 1e6, extractFirstLine},
		{GFXClock, filepath.Join(dir, "freq1_input"), 1e6, extractFirstLine},
		{MemoryClock, filepath.Join(dir, "freq2_input"), 1e6, extractFirstLine},
	}
	sensors := map[string]Metric{"edge": EdgeTemperature, "junction": JunctionTemperature, "mem": MemoryTemperature}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		channel, isLabel := strings.CutSuffix(entry.Name(), "_label")
		if !isLabel || !strings.HasPrefix(channel, "temp") {
			continue
		}
		label, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		if metric, isKnown := sensors[string(extractFirstLine(label))]; isKnown {
			files = append(files, textFile{metric, filepath.Join(dir, channel+"_input"), 1e3, extractFirstLine})
		}
	}
	return files
}

// decodeReading stores the reading in content, if there is one, in sample.
func (f textFile) decodeReading(content []byte, sample *Sample) {
	numberText := f.extractNumber(content)
	if len(numberText) == 0 || len(bytes.Trim(numberText, "-.0123456789")) > 0 {
		return // ParseFloat would accept "NaN", and allocate its errors
	}
	if number, err := strconv.ParseFloat(string(numberText), 64); err == nil {
		sample.setIfValid(f.metric, number/f.divisor)
	}
}

// newLevelExtractor returns a function that extracts the number between prefix and suffix from the current entry of a
// list of power levels. That entry has the form "1: 8.0GT/s, x16 *".
func newLevelExtractor(prefix, suffix string) func([]byte) []byte {
	return func(content []byte) []byte {
		beforeMarker, _, hasMarker := bytes.Cut(content, []byte("*"))
		if !hasMarker {
			return nil
		}
		for remainingText := beforeMarker[bytes.LastIndexByte(beforeMarker, ':')+1:]; len(remainingText) > 0; {
			var word []byte
			word, remainingText, _ = bytes.Cut(remainingText, []byte(" "))
			if bytes.HasPrefix(word, []byte(prefix)) && bytes.HasSuffix(word, []byte(suffix)) {
				return word[len(prefix) : len(word)-len(suffix)]
			}
		}
		return nil
	}
}

// extractFirstLine returns the first line of content, without spaces or the NULs that often pad a copy of a sysfs file.
func extractFirstLine(content []byte) []byte {
	line, _, _ := bytes.Cut(content, []byte("\n"))
	return bytes.Trim(line, " \r\x00")
}
