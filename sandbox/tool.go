//go:build linux

package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/criu"
	"github.com/lfbatch/lfbatch/sandbox/internal/debian"
	"github.com/lfbatch/lfbatch/sandbox/internal/fsutil"
	"github.com/lfbatch/lfbatch/sandbox/internal/script"
	"github.com/lfbatch/lfbatch/sandbox/internal/store"
)

const fixRemedy = "run `lfbatch doctor --fix`, which gets a working CRIU into the state folder"

// tool is a CRIU, and the mount namespace in which it runs. CRIU tests the kernel at every start, which takes most of
// a second, unless it finds its results in a tmpfs at /run. That namespace gives it one, and leaves the host's alone.
type tool struct {
	command   []string
	version   string
	namespace *os.File
	runDir    *os.File
	// probeFile keeps those results until the next boot. That it exists says that this CRIU has forked here.
	probeFile string
	proven    bool
	timeout   time.Duration
}

const (
	timeoutVariable = "LFBATCH_CRIU_TIMEOUT"
	// defaultTimeout is far longer than CRIU takes for all the memory that most machines have. It only ends a hang.
	defaultTimeout = 10 * time.Minute
)

func criuTimeout() (time.Duration, error) {
	text := os.Getenv(timeoutVariable)
	if text == "" {
		return defaultTimeout, nil
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout <= 0 {
		return 0, fmt.Errorf("%s is %q, which is no duration: write one such as 30s or 1h, or unset it", timeoutVariable, text)
	}
	return timeout, nil
}

// bound returns the context for one request to CRIU.
func (t *tool) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, t.timeout,
		fmt.Errorf("CRIU did not finish within %v; if it is only slow, raise %s", t.timeout, timeoutVariable))
}

const kernelFactsName = "criu.kdat"

var errNoCRIU = errors.New("CRIU is not installed")

// findCRIU prefers a fetched CRIU, since Setup gets one only when the system's does not work.
func findCRIU(state store.State) ([]string, error) {
	command, err := debian.CRIUCommand(state.Path(store.CRIU))
	if !errors.Is(err, fs.ErrNotExist) {
		return command, err
	}
	for _, name := range []string{"criu", "/usr/local/sbin/criu", "/usr/sbin/criu"} {
		if path, err := exec.LookPath(name); err == nil {
			return []string{path}, nil
		}
	}
	return nil, fmt.Errorf("%w: %s", errNoCRIU, fixRemedy)
}

func openTool(ctx context.Context, state store.State) (_ *tool, err error) {
	if strings.HasPrefix(state.Dir, "/run/") {
		return nil, fmt.Errorf("the state folder %s is under /run, which CRIU needs for itself: choose another with --state-dir", state.Dir)
	}
	t := &tool{}
	if t.timeout, err = criuTimeout(); err != nil {
		return nil, err
	}
	if t.command, err = findCRIU(state); err != nil {
		return nil, err
	}
	if t.probeFile, err = probeFile(state, t.command[len(t.command)-1]); err != nil {
		return nil, err
	}
	if err := t.createNamespace(ctx); err != nil {
		return nil, err
	}
	if facts, readErr := os.ReadFile(t.probeFile); readErr == nil {
		t.proven, err = true, os.WriteFile(t.kernelFacts(), facts, 0o600)
	}
	if err == nil {
		t.version, err = t.askVersion(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start CRIU: %w", err), t.close())
	}
	return t, nil
}

func probeFile(state store.State, binary string) (string, error) {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	info, err := os.Stat(binary)
	if err = errors.Join(err, bootErr); err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Append(boot, info.Size(), info.ModTime().UnixNano()))
	return state.Path(store.Probes, fmt.Sprintf("%x", key[:12])), nil
}

func (t *tool) createNamespace(ctx context.Context) error {
	h := script.NewHelper()
	h.Must("create a mount namespace", unix.SYS_UNSHARE, unix.CLONE_NEWNS)
	h.Report(h.Must("mount a tmpfs for CRIU", unix.SYS_MOUNT, "tmpfs", "/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700"))
	h.Await()
	if err := h.Start(); err != nil {
		return err
	}
	defer h.Close()
	_, err := h.Receive(ctx)
	if err == nil {
		t.namespace, err = os.Open(mountNamespaceOf(h.Pid()))
	}
	if err == nil {
		t.runDir, err = os.Open(fmt.Sprintf("/proc/%d/root/run", h.Pid()))
	}
	return err
}

func mountNamespaceOf(pid int) string { return fmt.Sprintf("/proc/%d/ns/mnt", pid) }

func (t *tool) kernelFacts() string { return filepath.Join(fsutil.Reopen(t.runDir), kernelFactsName) }

// markProven records that a probe has passed.
func (t *tool) markProven() error {
	facts, err := os.ReadFile(t.kernelFacts())
	draft := t.probeFile + "." + store.NewID()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(draft), 0o700)
	}
	if err == nil {
		err = os.WriteFile(draft, facts, 0o600)
	}
	if err != nil {
		return fmt.Errorf("keep CRIU's findings about the kernel: %w", err)
	}
	return os.Rename(draft, t.probeFile)
}

// enter adds the steps that a helper needs before it becomes CRIU.
func (t *tool) enter(h *script.Helper) {
	h.Must("enter CRIU's mount namespace", unix.SYS_SETNS, h.Lend(t.namespace), unix.CLONE_NEWNS)
	// A restore opens a file for each mapping, and may not be allowed to raise its own limit.
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		h.Try(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, unix.Rlimit{Cur: files.Max, Max: files.Max}, 0)
	}
}

func (t *tool) askVersion(ctx context.Context) (string, error) {
	ctx, cancel := t.bound(ctx)
	defer cancel()
	h := script.NewHelper()
	t.enter(h)
	worker, err := criu.Start(h, t.command)
	if err != nil {
		return "", err
	}
	defer worker.Close()
	return worker.Version(ctx)
}

func (t *tool) close() error { return errors.Join(t.namespace.Close(), t.runDir.Close()) }
