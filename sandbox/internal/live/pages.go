//go:build linux

// Package live takes the memory of a snapshot from processes that go on running.
//
// CRIU dumps everything but the pages. Then, before any process has run another instruction, each large one is made
// to fork. Copy-on-write keeps that child, the holder, at the instant of the dump, and its pages are copied at leisure.
package live

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/memfile"
	"github.com/lfbatch/lfbatch/sandbox/internal/seccomp"
)

// scanArgs is the kernel's struct pm_scan_arg.
type scanArgs struct {
	size, _, start, end, walkEnd       uint64
	vector                             unsafe.Pointer
	vectorLength, _                    uint64
	inverted, required, anyOf, returns uint64
}

const (
	scanRequest = 0xc0606610 // PAGEMAP_SCAN

	pageIsFile    = 1 << 2
	pageIsPresent = 1 << 3
	pageIsSwapped = 1 << 4
	pageIsZero    = 1 << 5
	pageIsGuard   = 1 << 8
)

// HideRules returns the filter rules that pass CRIU's search for pages to HidePages.
func HideRules() []seccomp.Rule {
	return []seccomp.Rule{{Number: unix.SYS_IOCTL, Arg: 1, Values: []uint32{scanRequest}, Action: unix.SECCOMP_RET_USER_NOTIF}}
}

// HidePages tells CRIU that a range has no pages of its own. CRIU has no option for leaving them out.
func HidePages(call *seccomp.Call) error {
	var args [unsafe.Sizeof(scanArgs{})]byte
	transfer := func(number func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error)) error {
		_, err := number(call.Tid, []unix.Iovec{{Base: &args[0], Len: uint64(len(args))}},
			[]unix.RemoteIovec{{Base: uintptr(call.Args[2]), Len: len(args)}}, 0)
		return err
	}
	if err := transfer(unix.ProcessVMReadv); err != nil {
		return fmt.Errorf("read CRIU's request for pages: %w", err)
	}
	if binary.NativeEndian.Uint64(args[unsafe.Offsetof(scanArgs{}.anyOf):]) != pageIsPresent|pageIsSwapped {
		return call.Continue() // it is looking for something else, such as guard pages
	}
	copy(args[unsafe.Offsetof(scanArgs{}.walkEnd):][:8], args[unsafe.Offsetof(scanArgs{}.end):])
	if err := transfer(unix.ProcessVMWritev); err != nil {
		return fmt.Errorf("answer CRIU's request for pages: %w", err)
	}
	return call.Return(0)
}

// capture copies the pages that a stopped process has of its own in the given ranges.
func capture(ctx context.Context, into *memfile.Process, pid int, ranges []memfile.Range, previous *memfile.Memory) error {
	pages, err := ownPages(pid, ranges)
	if err != nil {
		return fmt.Errorf("list the pages of process %d: %w", into.Pid, err)
	}
	// Not process_vm_readv: it pins pages, which makes the kernel copy those that a holder shares with its source.
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return err
	}
	defer memory.Close()
	return into.Capture(ctx, memory, pages, previous)
}

func ownPages(pid int, ranges []memfile.Range) ([]memfile.Range, error) {
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	var pages []memfile.Range
	regions := make([]struct{ start, end, _ int64 }, 1024)
	excluded := uint64(pageIsFile | pageIsZero | pageIsGuard)
	for _, r := range ranges {
		for start := uint64(r.Start); start < uint64(r.End); {
			args := scanArgs{
				start: start, end: uint64(r.End), vector: unsafe.Pointer(&regions[0]), vectorLength: uint64(len(regions)),
				inverted: excluded, required: excluded, anyOf: pageIsPresent | pageIsSwapped,
			}
			args.size = uint64(unsafe.Sizeof(args))
			count, _, errno := unix.Syscall(unix.SYS_IOCTL, pagemap.Fd(), scanRequest, uintptr(unsafe.Pointer(&args)))
			runtime.KeepAlive(regions)
			if errors.Is(errno, unix.EINVAL) && excluded&pageIsGuard != 0 { // a kernel before 6.16
				excluded &^= pageIsGuard
				continue
			} else if errno != 0 {
				return nil, errno
			}
			start = args.walkEnd
			for _, region := range regions[:count] {
				pages = append(pages, memfile.Range{Start: region.start, End: region.end})
				// Some kernels report a walk that ended before the last region that they returned.
				start = max(start, uint64(region.end))
			}
		}
	}
	return pages, nil
}
