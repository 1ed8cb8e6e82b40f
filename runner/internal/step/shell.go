package step

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/lfbatch/lfbatch/runner/journal"
)

const (
	// shellFile is where a shell step reports its state. It is outside the writable layer, so it is in no diff.
	shellFile = "/dev/shm/.lfbatch-shell"
	// longestShellFile is twice what the kernel usually allows for an environment, and a little more.
	longestShellFile = 5 << 20
)

// shellScript runs an action ($1) in a folder ($2) without some variables (the rest). It writes three parts to
// shellFile, parted by an empty entry: the environment before, the environment after, and the folder after. It reports
// on exit, for an action that exits, and again at the end, for one that has replaced the trap.
const shellScript = `__lf_code=$1
[ -z "$2" ] || cd -- "$2" || echo "lfbatch: staying in $PWD" >&2
shift 2
[ $# -eq 0 ] || unset "$@"
set --
__lf_environment() { command -p cat /proc/self/environ && printf '\0'; }
__lf_report() {
	__lf_status=$?
	set +eux
	trap - EXIT
	{ __lf_environment && printf '%s\0' "$PWD"; } >>` + shellFile + `
	exit "$__lf_status"
}
__lf_environment >` + shellFile + `
trap '{ __lf_report; } 2>/dev/null' EXIT
eval "$__lf_code"
{ __lf_report; } 2>/dev/null`

// shellState is what earlier shell steps changed. Keeping only the changes lets a later group's env take effect.
// It is never modified, only replaced.
type shellState struct {
	dir string
	// changed holds nil for a variable that was unset.
	changed map[string]*string
}

func (s *Session) runShell(ctx context.Context, t *task, row *journal.Step) error {
	// Agents write for bash.
	program := "/bin/bash"
	if _, err := fs.Stat(s.container.Files(), program[1:]); err != nil {
		program = "/bin/sh"
	}
	dir := s.shell.dir
	if t.Workdir != "" {
		dir = ""
	}
	env, unset := s.shell.apply(t.Env)
	err := s.execute(ctx, t, row, slices.Concat([]string{program, "-c", shellScript, "shell", t.Text, dir}, unset), env)
	if row.ExitCode != nil && s.Alive() {
		s.shell = s.shell.after(readShellFile(s.container.Files()), t.Workdir)
	}
	return err
}

// apply lays the changes over a step's environment.
func (s shellState) apply(given []string) (env, unset []string) {
	for _, entry := range given {
		name, _, _ := strings.Cut(entry, "=")
		if _, changed := s.changed[name]; !changed {
			env = append(env, entry)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.changed)) {
		if value := s.changed[name]; value == nil {
			unset = append(unset, name)
		} else {
			env = append(env, fmt.Sprintf("%s=%s", name, *value))
		}
	}
	return env, unset
}

// readShellFile returns nothing if an action has removed the file, and so only loses its own changes.
func readShellFile(files fs.FS) string {
	file, err := files.Open(shellFile[1:])
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	report, _ := io.ReadAll(io.LimitReader(file, longestShellFile))
	return string(report)
}

// after returns the state that a report leaves. An action that ended by exec or a signal reported no change.
// A step's own workdir holds for that step alone, unless the action moved on from it.
func (s shellState) after(report, workdir string) shellState {
	parts := strings.Split(report, "\x00\x00")
	if len(parts) != 3 || !strings.HasSuffix(report, "\x00") {
		return s
	}
	before, now := variables(parts[0]), variables(parts[1])
	next := shellState{dir: strings.TrimSuffix(parts[2], "\x00"), changed: map[string]*string{}}
	if workdir != "" && next.dir == before["PWD"] {
		next.dir = s.dir
	}
	maps.Copy(next.changed, s.changed)
	for name := range before {
		if _, kept := now[name]; !kept {
			next.changed[name] = nil
		}
	}
	for name, value := range now {
		if old, had := before[name]; !had || old != value {
			next.changed[name] = &value
		}
	}
	// The shell and lfbatch set these themselves.
	for _, name := range []string{"_", "PWD", "OLDPWD", "SHLVL", "LF_NODE", "LF_SEED"} {
		delete(next.changed, name)
	}
	maps.DeleteFunc(next.changed, func(name string, _ *string) bool { return strings.HasPrefix(name, "__lf_") })
	return next
}

func variables(environ string) map[string]string {
	values := map[string]string{}
	for entry := range strings.SplitSeq(environ, "\x00") {
		if name, value, ok := strings.Cut(entry, "="); ok {
			values[name] = value
		}
	}
	return values
}
