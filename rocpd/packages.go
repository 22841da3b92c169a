package rocpd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v2"
)

// indexName is the file in which `rocpd package` lists the databases of a package.
const indexName = "index.yaml"

// maxIndexSize is the size in bytes above which an index is refused.
const maxIndexSize = 1 << 20

// memberSeparator precedes the table suffix in the path of one recording of a merged file.
const memberSeparator = "#"

var errMerged = errors.New("the file is a merge of several recordings; read each result of ListRecordings")

// ListRecordings returns a path for each recording at path, for [Replay] and [Describe]. It expands the output of
// `rocpd package`, which is an .rpdb directory or its index.yaml, and of `rocpd merge`, whose recordings are named FILE#UUID.
// For any other file it returns path.
func ListRecordings(path string) (recordingPaths []string, err error) {
	databasePaths, err := listDatabases(path)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	for _, databasePath := range databasePaths {
		tableSuffixes := listTableSuffixes(databasePath)
		if len(tableSuffixes) < 2 {
			recordingPaths = append(recordingPaths, databasePath)
			continue
		}
		for _, suffix := range tableSuffixes {
			recordingPaths = append(recordingPaths, databasePath+memberSeparator+suffix)
		}
	}
	return recordingPaths, nil
}

// listDatabases returns the database files of the package at path, or path if it is not a package.
func listDatabases(path string) ([]string, error) {
	indexPath := filepath.Join(path, indexName)
	if filepath.Base(path) == indexName {
		indexPath = path
	}
	var patterns []string
	switch info, err := os.Stat(indexPath); {
	case err == nil && info.Mode().IsRegular():
		if info.Size() > maxIndexSize {
			return nil, fmt.Errorf("%s is larger than %d bytes", indexName, maxIndexSize)
		}
		if patterns, err = readIndex(indexPath); err != nil {
			return nil, err
		}
	case errors.Is(err, os.ErrNotExist) && filepath.Ext(filepath.Clean(path)) == ".rpdb":
		patterns = []string{"*.db"}
	default:
		return []string{path}, nil
	}
	return expandPatterns(filepath.Dir(indexPath), patterns)
}

// readIndex returns the file names and glob patterns in the index at path.
func readIndex(path string) ([]string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var index struct {
		SDK struct {
			Rocpd struct{ Files any } // a string or a list of strings
		} `yaml:"rocprofiler-sdk"`
	}
	if err := yaml.Unmarshal(content, &index); err != nil {
		return nil, fmt.Errorf("parse %s: %w", indexName, err)
	}
	var patterns []string
	switch files := index.SDK.Rocpd.Files.(type) {
	case string:
		patterns = append(patterns, files)
	case []any:
		for _, file := range files {
			patterns = append(patterns, fmt.Sprint(file))
		}
	}
	return patterns, nil
}

// expandPatterns returns the files that match patterns, which are relative to directory unless they are absolute. A pattern
// without a wildcard is returned even if its file is missing, so that opening it reports the error.
func expandPatterns(directory string, patterns []string) (paths []string, err error) {
	escaper := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	for _, pattern := range patterns {
		base := directory
		if filepath.IsAbs(pattern) {
			base = ""
		}
		matches := []string{filepath.Join(base, pattern)}
		if strings.ContainsAny(pattern, "*?[") {
			if matches, err = filepath.Glob(filepath.Join(escaper.Replace(base), pattern)); err != nil {
				return nil, fmt.Errorf("expand %q: %w", pattern, err)
			}
		}
		paths = append(paths, matches...)
	}
	if len(paths) == 0 {
		return nil, errors.New("the package is missing or has no database")
	}
	return paths, nil
}

// listTableSuffixes returns the suffix of each set of tables in the database at path, without its leading underscore. It
// ignores errors, which [Describe] and [Replay] report.
func listTableSuffixes(path string) (suffixes []string) {
	db, err := openReadOnly(path)
	if err != nil {
		return nil
	}
	for row := range db.query("SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'rocpd_metadata_*' ORDER BY name") {
		suffixes = append(suffixes, strings.TrimPrefix(row.ColumnText(0), "rocpd_metadata_"))
	}
	db.closeStatements()
	_ = db.conn.Close()
	return suffixes
}

// splitRecordingPath returns the file and the table suffix of a result of [ListRecordings]. The suffix is empty for a whole file.
func splitRecordingPath(path string) (filePath, tableSuffix string) {
	if _, err := os.Lstat(path); err != nil {
		if filePath, tableSuffix, found := strings.CutLast(path, memberSeparator); found && len(listTableSuffixes(filePath)) > 1 {
			return filePath, tableSuffix
		}
	}
	return path, ""
}

// selectTableSet makes the views rocpd_* show only the tables whose names end in tableSuffix, unless that is empty. In a merged
// file they are unions of all sets, whose ids overlap. The views are temporary, so the file is not modified.
func (db *database) selectTableSet(tableSuffix string) {
	if tableSuffix == "" {
		return
	}
	viewsSQL := db.queryText(`SELECT group_concat(format('CREATE TEMP VIEW "%w" AS SELECT * FROM main."%w";', substr(name, 1, length(name) - length(?1)), name), '')
		FROM sqlite_schema WHERE type = 'table' AND name GLOB 'rocpd_*' AND substr(name, -length(?1)) = ?1`, "_"+tableSuffix)
	if viewsSQL == "" {
		db.setError(fmt.Errorf("the merged file has no recording %q", tableSuffix))
	}
	db.setError(db.conn.Exec(viewsSQL))
}
