package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestMain adds the test binary to PATH as roctap, which the completion scripts execute.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"roctap": main}) }
