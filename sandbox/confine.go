//go:build linux

package sandbox

import (
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/script"
	"github.com/lfbatch/lfbatch/sandbox/internal/seccomp"
)

// capabilities are all that a container's processes keep: Docker's default set.
var capabilities = []int{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID,
	unix.CAP_SETUID, unix.CAP_SETPCAP, unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_RAW, unix.CAP_SYS_CHROOT,
	unix.CAP_MKNOD, unix.CAP_AUDIT_WRITE, unix.CAP_SETFCAP,
}

// The parts of /proc and /sys through which root could change the host, or learn its secrets.
var (
	readOnlyProc = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	maskedProc   = []string{
		"/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
		"/proc/scsi", "/proc/timer_list",
	}
	maskedSys = []string{"firmware", "devices/virtual/powercap"}
)

// confine adds the steps that take from a new container's init whatever its workload must not have, and whatever it
// inherited from the engine.
func confine(h *script.Helper) {
	h.Must("install the system-call filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, seccomp.Policy())
	var kept uint32
	for capability := range 64 {
		if slices.Contains(capabilities, capability) {
			kept |= 1 << capability
		} else if capability <= unix.CAP_CHECKPOINT_RESTORE {
			h.Must("drop a capability", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
		} else {
			h.Try(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability) // one that only a later kernel has
		}
	}
	h.Must("drop groups", unix.SYS_SETGROUPS, 0, 0)
	h.Must("drop capabilities", unix.SYS_CAPSET, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3},
		[2]unix.CapUserData{{Effective: kept, Permitted: kept}})
	h.Must("forbid new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	h.Try(unix.SYS_UMASK, 0o022)
	for signal := 1; signal <= 64; signal++ { // nohup and shells leave some ignored
		h.Try(unix.SYS_RT_SIGACTION, signal, [4]uint64{}, 0, 8)
	}
}

// notifyOn adds the step that installs a filter whose calls the engine answers. Call takeListener once the helper
// has started, and before anything else is received from it.
func notifyOn(h *script.Helper, rules []seccomp.Rule) {
	h.Report(h.Must("install the system-call filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, seccomp.ListenFlags, seccomp.Filter(rules)))
	h.Await()
}

func takeListener(ctx context.Context, h *script.Helper) (*seccomp.Listener, error) {
	theirs, err := h.Receive(ctx)
	if err != nil {
		return nil, err
	}
	fd, err := h.File(theirs)
	if err != nil {
		return nil, err
	}
	h.Tell(0)
	return seccomp.NewListener(fd)
}
