//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/cgroup"
)

// These tell a re-executed program how far it has come. Neither reaches its children.
const (
	insideVariable = "_LFBATCH_ISOLATED"
	scopeVariable  = "_LFBATCH_SCOPED"
)

// faultExit is the exit code when the isolated program is killed.
const faultExit = 4

var isolated atomic.Bool

var errNotRoot = errors.New("starting containers needs root: run this with sudo")

// Isolate runs the program again, with the same arguments, as PID 1 of private pid and mount namespaces. It returns
// nil there. The first process passes on SIGINT, SIGTERM and SIGHUP, and exits with the second one's code. When either
// ends, even by SIGKILL, the kernel ends every container and drops every mount.
//
// Call it before anything that should not happen twice.
func Isolate() error {
	if isolated.Load() {
		return nil
	}
	if os.Getenv(insideVariable) != "" && os.Getpid() == 1 {
		return enterIsolation()
	}
	if os.Geteuid() != 0 {
		return errNotRoot
	}
	undo, err := claimCgroup()
	if err != nil {
		return err
	}
	code, err := runIsolated()
	undo()
	if err == nil {
		os.Exit(code)
	}
	return err
}

func enterIsolation() error {
	err := errors.Join(os.Unsetenv(insideVariable), os.Unsetenv(scopeVariable))
	// As a slave it still sees what the host mounts later, such as automounted home folders. Nothing flows back.
	if err == nil {
		err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
	}
	if err == nil {
		err = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err != nil {
		return fmt.Errorf("set up a private mount namespace: %w", err)
	}
	isolated.Store(true)
	return nil
}

// claimCgroup sees to it that this process can make cgroups that have the memory controller.
func claimCgroup() (undo func(), err error) {
	home, err := cgroup.Home()
	if err != nil || home.Delegates() {
		return func() {}, err
	}
	if _, err := os.Stat("/run/systemd/system"); err == nil && home.Crowded() && os.Getenv(scopeVariable) == "" {
		systemdRun, lookErr := exec.LookPath("systemd-run")
		self, selfErr := os.Executable()
		if lookErr == nil && selfErr == nil {
			argv := slices.Concat(scopeCommand(systemdRun), []string{"--", self}, os.Args[1:])
			return nil, fmt.Errorf("run systemd-run: %w", unix.Exec(systemdRun, argv, append(os.Environ(), scopeVariable+"=1")))
		}
	}
	return home.Vacate()
}

// scopeCommand asks for a cgroup of our own. systemd's default limit on its tasks may be only a few thousand.
func scopeCommand(systemdRun string) []string {
	argv := []string{systemdRun, "--quiet", "--scope", "--collect", "-p", "Delegate=yes", "-p", "TasksMax=infinity"}
	if slices.ContainsFunc(os.Args, func(arg string) bool { return strings.Contains(arg, "$") }) {
		// Newer releases fill in variables, or warn that they will. Older ones neither do so nor know this option.
		const literal = "--expand-environment=no"
		if exec.Command(systemdRun, literal, "--version").Run() == nil {
			argv = append(argv, literal)
		}
	}
	return argv
}

func runIsolated() (code int, err error) {
	// The parent-death signal follows the thread that forked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer signal.Stop(signals)
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), insideVariable+"=1"),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL},
	}
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("create pid and mount namespaces: %w; inside a container, lfbatch needs --privileged", err)
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return 0, err
	} else if !cmd.ProcessState.Exited() {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
		return faultExit, nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
