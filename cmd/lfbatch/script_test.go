package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

const scripts = "../../testdata/script"

// TestScripts drives the real binary. The scripts in the folder "run" fork real containers, so they need root.
func TestScripts(t *testing.T) {
	bin := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-X main.version=v1.2.3", "-o", bin, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	params := testscript.Params{
		Dir:                 scripts,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+string(os.PathListSeparator)+env.Getenv("PATH"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "columns": columns},
	}
	t.Run("write", func(t *testing.T) { testscript.Run(t, params) })
}

// exits CODE PROGRAM ARG... runs a program that must end with this exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	expectExit(ts, ts.Exec(args[1], args[2:]...), args[0])
}

func expectExit(ts *testscript.TestScript, err error, want string) {
	code := 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != want {
		ts.Fatalf("exit code %d, want %s", code, want)
	}
}

// columns FILE NAME... prints some columns of a CSV file, a row to a line, with "-" for an empty cell.
func columns(ts *testscript.TestScript, _ bool, args []string) {
	rows, err := csv.NewReader(strings.NewReader(ts.ReadFile(args[0]))).ReadAll()
	ts.Check(err)
	for _, row := range rows[1:] {
		var cells []string
		for _, name := range args[1:] {
			i := slices.Index(rows[0], name)
			if i < 0 {
				ts.Fatalf("no column %s among %q", name, rows[0])
			}
			cells = append(cells, cmp.Or(strings.Join(strings.Fields(row[i]), " "), "-"))
		}
		fmt.Fprintln(ts.Stdout(), strings.Join(cells, " "))
	}
}
