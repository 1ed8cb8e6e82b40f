package step

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/invoker"
	"github.com/lfbatch/lfbatch/runner/journal"
)

// hostLinger bounds the wait for output from what a host command left running.
const hostLinger = time.Second

func (s *Session) runHost(ctx context.Context, t *task, row *journal.Step) error {
	// The shell looks the program up, so that it is found by the user's rights and the step's PATH and folder.
	command, err := invoker.Command(ctx, "/bin/sh", slices.Concat([]string{"-c", `exec "$@"`, "host"}, t.Argv)...)
	if err != nil {
		return err
	}
	secrets := secretsIn(command.Env)
	command.Env = slices.Concat(command.Env, t.Env, s.nodeEnv())
	command.Dir = t.Workdir
	if !filepath.IsAbs(t.Workdir) {
		command.Dir = filepath.Join(s.HostDir, t.Workdir)
	}
	streams := s.commandStreams(s.listen(t))
	out, errOut := &redactor{to: streams.Stdout, secrets: secrets}, &redactor{to: streams.Stderr, secrets: secrets}
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(t.Stdin), out, errOut
	command.WaitDelay = hostLinger
	if err := command.Start(); err != nil {
		return cmp.Or(ended(ctx), Failf(journal.Failed, "cannot start in %s: %v", command.Dir, cmp.Or(errors.Unwrap(err), err)))
	}
	done := make(chan struct{})
	var waitErr error
	go func() {
		defer close(done)
		waitErr = command.Wait()
		out.flush()
		errOut.flush()
	}()
	if err := cmp.Or(s.await(ctx, done, nil), ended(ctx)); err != nil {
		_ = command.Cancel() // it fails if the command has ended already
		<-done
		return err
	}
	if command.ProcessState == nil {
		return fmt.Errorf("wait for the command: %w", waitErr)
	}
	row.ExitCode = new(exitCode(command.ProcessState))
	return exitFailure(*row.ExitCode)
}

func exitCode(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

var secretName = regexp.MustCompile(`(?i)(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_|$)`)

// shortestSecret keeps a setting such as USE_TOKEN=true from being blanked out of all output.
const shortestSecret = 8

// secretsIn returns the values of the variables whose names say that they are secret, longest first.
func secretsIn(env []string) [][]byte {
	var secrets [][]byte
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); len(value) >= shortestSecret && secretName.MatchString(name) {
			secrets = append(secrets, []byte(value))
		}
	}
	slices.SortFunc(secrets, func(a, b []byte) int { return len(b) - len(a) })
	return secrets
}

// redactor keeps secrets out of the records when a command prints them, as a traceback may.
type redactor struct {
	to      io.Writer
	secrets [][]byte
	// held is the end of the output, which may be the start of a secret.
	held []byte
}

func (r *redactor) Write(data []byte) (int, error) {
	text := slices.Concat(r.held, data)
	for _, secret := range r.secrets {
		text = bytes.ReplaceAll(text, secret, []byte("[redacted]"))
	}
	safe := len(text)
	if len(r.secrets) > 0 {
		safe = max(0, safe-len(r.secrets[0])+1)
	}
	r.held = text[safe:]
	_, err := r.to.Write(text[:safe])
	return len(data), err
}

func (r *redactor) flush() {
	_, _ = r.to.Write(r.held) // a listener never fails
	r.held = nil
}
