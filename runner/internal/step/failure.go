package step

import (
	"context"
	"errors"
	"fmt"

	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
	"github.com/lfbatch/lfbatch/sandbox"
)

// Failure is an error that knows the status that it gives a step or a node. It may be a context's cause.
type Failure struct {
	Status  journal.Status
	Message string
}

func (f *Failure) Error() string { return f.Message }

// Failf returns a Failure.
func Failf(status journal.Status, format string, args ...any) error {
	return &Failure{status, fmt.Sprintf(format, args...)}
}

// StatusOf returns the status that err gives. An error of unknown origin is a fault, not the workload's failure.
func StatusOf(err error) journal.Status {
	var failure *Failure
	var problems spec.Problems
	switch {
	case err == nil:
		return journal.OK
	case errors.As(err, &failure):
		return failure.Status
	case errors.Is(err, sandbox.ErrOutOfMemory):
		return journal.OOM
	case errors.Is(err, sandbox.ErrWorkload), errors.As(err, &problems):
		return journal.Failed
	}
	return journal.Error
}

// Explain replaces an error that came from cutting an operation short with the reason why ctx ended.
func Explain(ctx context.Context, err error) error {
	var failure *Failure
	if err == nil || ctx.Err() == nil || errors.As(err, &failure) {
		return err
	}
	return ended(ctx)
}

// ended returns nil while ctx lasts, and then why it ended.
func ended(ctx context.Context) error {
	cause := context.Cause(ctx)
	var failure *Failure
	if cause == nil || errors.As(cause, &failure) {
		return cause
	}
	return Failf(journal.Cancelled, "interrupted")
}

func exitFailure(code int) error {
	if code == 0 {
		return nil
	}
	return Failf(journal.Failed, "exit code %d", code)
}
