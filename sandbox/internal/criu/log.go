//go:build linux

package criu

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const (
	logName     = "criu.log"
	maxLogLines = 8
)

// harmless are the errors that CRIU logs at every run here, and does without: raising its own limit, and suspending
// the engine's policy.
var harmless = regexp.MustCompile(`RLIMIT_NOFILE|suspending seccomp failed|failed to suspend seccomp`)

// Error is a failure of CRIU, with the lines of its log that explain it.
type Error struct {
	Action string
	Cause  error
	Log    []string
}

func (e *Error) Error() string {
	return strings.Join(append([]string{fmt.Sprintf("CRIU's %s %v", strings.ToLower(e.Action), e.Cause)}, e.Log...), "\n  ")
}

func (e *Error) Unwrap() error { return e.Cause }

// Mentions says whether the log contains the text.
func (e *Error) Mentions(text string) bool { return strings.Contains(strings.Join(e.Log, "\n"), text) }

// MentionsInode says whether the log contains the number, which CRIU prints in either base.
func (e *Error) MentionsInode(inode uint64) bool {
	return e.Mentions(strconv.FormatUint(inode, 10)) || e.Mentions(strconv.FormatUint(inode, 16))
}

// Refused says that CRIU gave up in good order, and did not crash.
func (e *Error) Refused() bool { return errors.Is(e.Cause, errRefused) }

var timestamp = regexp.MustCompile(`^\([0-9.]+\) +`)

func errorLines(path string) []string {
	log, _ := os.ReadFile(path)
	var lines []string
	for line := range strings.Lines(string(log)) {
		if strings.Contains(line, "Error") && !harmless.MatchString(line) && len(lines) < maxLogLines {
			lines = append(lines, timestamp.ReplaceAllString(strings.TrimSpace(line), ""))
		}
	}
	return lines
}

// ErrUnreadEvents says that a dump would have lost the events waiting in an inotify or fanotify descriptor.
var ErrUnreadEvents = errors.New("file-change events are waiting to be read")

// droppedState finds what CRIU only warns about, though the image would lack it.
func droppedState(work string) error {
	log, err := os.ReadFile(filepath.Join(work, logName))
	if err == nil && strings.Contains(string(log), "notify events will be dropped") {
		return ErrUnreadEvents
	}
	return nil
}
