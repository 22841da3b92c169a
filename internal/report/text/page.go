package text

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roctap/roctap/internal/report/units"
	"github.com/roctap/roctap/internal/textfmt"
)

// defaultWidth is the minimum number of columns of a page.
const defaultWidth = 80

// page lays out text in width columns, and escapes control characters so that it is safe for a terminal.
type page struct {
	strings.Builder
	width   int
	maxRows int // of each table; zero means no limit
}

// newPage returns an empty page for a terminal of terminalWidth columns, which is zero if unknown.
func newPage(terminalWidth int) *page { return &page{width: max(terminalWidth, defaultWidth)} }

func (p *page) writeLine(content string) {
	p.WriteString(strings.TrimRight(elideMiddle(textfmt.EscapeNonPrintable(content), p.width), " ") + "\n")
}

// startSection writes a blank line, unless the page is empty.
func (p *page) startSection() {
	if p.Len() > 0 {
		p.writeLine("")
	}
}

// writeParagraph writes label followed by content, word-wrapped with a hanging indent of label's width.
func (p *page) writeParagraph(label, content string) {
	line, indent := label, strings.Repeat(" ", measureWidth(label))
	for i, word := range strings.Fields(textfmt.EscapeNonPrintable(content)) {
		switch {
		case i == 0:
		case measureWidth(line)+1+measureWidth(word) > p.width:
			p.writeLine(line)
			line = indent
		default:
			line += " "
		}
		line += elideMiddle(word, p.width-len(indent))
	}
	p.writeLine(line)
}

// writeNote writes phrases as an indented list, which it wraps only between phrases.
func (p *page) writeNote(phrases []string) {
	const indent = "          "
	line := ""
	for _, phrase := range phrases {
		phrase = shortenName(textfmt.EscapeNonPrintable(phrase), p.width-len(indent))
		switch {
		case line == "":
			line = indent + phrase
		case measureWidth(line+", "+phrase) <= p.width:
			line += ", " + phrase
		default:
			p.writeLine(line)
			line = indent + phrase
		}
	}
	if line != "" {
		p.writeLine(line)
	}
}

// row is one row of a table.
type row struct {
	cells   []string
	details []string // extra lines, indented below the last cell
	note    []string // phrases that are wrapped below the row, in its whole width
}

func newRow(cells ...string) row { return row{cells: cells} }

// writeTable writes a section with one row for each of the first p.maxRows items, or nothing if items is empty.
// header is the column headings, separated by "|". The prefix "<" marks a text column, which is left-aligned and may be narrowed.
func (p *page) writeTable[T any](items []T, header string, formatRow func(T) row) {
	p.writeCaptionedTable("", items, header, formatRow)
}

// writeCaptionedTable is [page.writeTable] with the line caption above the header, unless it is empty.
func (p *page) writeCaptionedTable[T any](caption string, items []T, header string, formatRow func(T) row) {
	if len(items) == 0 {
		return
	}
	headings := strings.Split(header, "|")
	rows := []row{newRow(strings.Split(strings.ReplaceAll(header, "<", ""), "|")...)}
	rowCount := len(items)
	if p.maxRows > 0 {
		rowCount = min(rowCount, p.maxRows)
	}
	for _, item := range items[:rowCount] {
		rows = append(rows, formatRow(item))
	}
	isText := func(column int) bool { return strings.HasPrefix(headings[column], "<") }
	widths := computeColumnWidths(rows, isText, p.width)
	if p.startSection(); caption != "" {
		p.writeLine(caption)
	}
	for _, r := range rows {
		var line, indent string
		for i, cell := range r.cells {
			if widths[i] == 0 {
				continue
			}
			indent = strings.Repeat(" ", measureWidth(line))
			if cell = shortenName(textfmt.EscapeNonPrintable(cell), widths[i]); isText(i) {
				line += fmt.Sprintf("%-*s  ", widths[i], cell)
			} else {
				line += fmt.Sprintf("%*s  ", widths[i], cell)
			}
		}
		p.writeLine(strings.TrimRight(line, " "))
		for _, detail := range r.details {
			p.writeLine(indent + "  " + shortenName(textfmt.EscapeNonPrintable(detail), max(p.width-len(indent)-2, 8)))
		}
		p.writeNote(r.note)
	}
	if rowCount < len(items) {
		p.writeLine(fmt.Sprintf("… and %s more", units.FormatCount(uint64(len(items)-rowCount))))
	}
}

// computeColumnWidths returns the width of each column of rows, whose first row is the header. A column without values
// has width zero. The widest text columns are narrowed until the table fits maxWidth.
func computeColumnWidths(rows []row, isText func(column int) bool, maxWidth int) []int {
	widths, totalWidth := make([]int, len(rows[0].cells)), -2
	for i := range widths {
		if slices.ContainsFunc(rows[1:], func(r row) bool { return r.cells[i] != "" }) {
			for _, r := range rows {
				widths[i] = max(widths[i], measureWidth(textfmt.EscapeNonPrintable(r.cells[i])))
			}
			totalWidth += widths[i] + 2
		}
	}
	for ; totalWidth > maxWidth; totalWidth-- {
		widestIndex := -1
		for i, w := range widths {
			if isText(i) && w > 4 && (widestIndex < 0 || w > widths[widestIndex]) {
				widestIndex = i
			}
		}
		if widestIndex < 0 {
			break
		}
		widths[widestIndex]--
	}
	return widths
}
