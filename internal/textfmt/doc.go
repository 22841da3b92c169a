// Package textfmt parses and formats text: durations, lists of number ranges, and untrusted strings for a terminal.
package textfmt
