package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/lfbatch/lfbatch/runner/spec"
	"github.com/lfbatch/lfbatch/sandbox/client"
)

// The exit codes. exitFault outranks exitNodeFailed, which outranks exitCheckFailed.
const (
	exitNodeFailed  = 1
	exitUsage       = 2
	exitCheckFailed = 3
	exitFault       = 4
	exitInterrupted = 130
)

// exitError is an error that chooses the exit code.
type exitError struct {
	code int
	err  error
}

// exitWith makes a command end with this code. A nil err prints nothing, for a command that has already said why.
func exitWith(code int, err error) error {
	return &exitError{code, err}
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// conclude prints a command's error and returns the exit code. Unless the command chose one, an invalid job is
// exitUsage, an error after a signal is exitInterrupted, and any other is exitFault.
func conclude(ctx context.Context, err error) int {
	if err == nil {
		return 0
	}
	code := exitFault
	var chosen *exitError
	var problems spec.Problems
	invalid := errors.As(err, &problems)
	refusal, refused := errors.AsType[*client.Error](err)
	switch {
	case errors.As(err, &chosen):
		code, err = chosen.code, chosen.err
	case refused:
		code = refusalExit(refusal)
	case invalid:
		code = exitUsage
	case ctx.Err() != nil:
		code, err = exitInterrupted, fmt.Errorf("interrupted: %w", err)
	}
	switch {
	case invalid:
		fmt.Fprintln(os.Stderr, err) // each line starts with its place, where editors look for it
	case err != nil:
		fmt.Fprintln(os.Stderr, "lfbatch:", err)
	}
	return code
}
