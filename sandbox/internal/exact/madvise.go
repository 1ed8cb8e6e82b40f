//go:build linux

package exact

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/memfile"
	"github.com/lfbatch/lfbatch/sandbox/internal/procfs"
)

func (r *request) madvise() error {
	start, size, advice := r.Args[0], r.Args[1], uint64(uint32(r.Args[2]))
	if start%pageSize != 0 || start >= addressLimit || start+roundUp(size) <= start {
		return r.Continue()
	}
	end := start + roundUp(size)
	mappings, err := procfs.Mappings(r.Tid, start, end)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(mappings, func(m procfs.Mapping) bool { return kindOf(m) != memfile.Other }) {
		return r.Continue()
	}
	if err := r.stop(); err != nil {
		return err
	}
	// As in the kernel: mapping by mapping, up to the first error. A gap is reported only at the end.
	var result int64
	covered := uint64(0)
	for _, m := range mappings {
		if result, err = r.advise(m, advice); err != nil {
			return err
		} else if result < 0 {
			return r.caller.SetResult(result)
		}
		covered += m.Size()
	}
	if covered < end-start {
		return r.caller.SetResult(-int64(unix.ENOMEM))
	}
	return nil
}

func (r *request) advise(m procfs.Mapping, advice uint64) (int64, error) {
	drops := advice == unix.MADV_DONTNEED || advice == unix.MADV_DONTNEED_LOCKED
	var err error
	switch kind := kindOf(m); {
	case kind == memfile.Library && drops:
		return 0, r.revert(m)
	case kind == memfile.Library && advice == adviceGuardInstall:
		return 0, errLibrary
	case kind != memfile.Anonymous:
	case drops || advice == unix.MADV_FREE:
		return 0, r.discard(m)
	case advice == unix.MADV_REMOVE:
		return -int64(unix.EINVAL), nil
	default:
		err = r.privatize(m)
	}
	if err != nil {
		return 0, err
	}
	return r.call(unix.SYS_MADVISE, m.Start, m.Size(), advice)
}

var errLibrary = errors.New("this cannot be done to a library's data in a fork; use `restore: copy`")

const (
	// The kernel's default limit on mappings is 65530, and the program must keep most of that for itself.
	crowdedAt      = 16384
	swapsPerCensus = 1024
)

// discard makes a part of a memory file read as zeros.
func (r *request) discard(m procfs.Mapping) error {
	if r.swaps++; r.swaps%swapsPerCensus == 0 {
		r.crowded = procfs.MappingCount(r.Tid) > crowdedAt
	}
	if !r.crowded || m.Size() >= 1<<20 {
		if result, err := r.mapAnonymous(m.Start, m.Size(), m.Prot, unix.MAP_FIXED|unix.MAP_NORESERVE); err != nil || result >= 0 {
			return err
		}
	}
	// Writing zeros is as exact, but keeps the pages.
	return r.write(m.Start, io.LimitReader(zeros{}, int64(m.Size())))
}

type zeros struct{}

func (zeros) Read(b []byte) (int, error) {
	clear(b)
	return len(b), nil
}

// revert gives a part of a library's data the bytes that the library's file has.
func (r *request) revert(m procfs.Mapping) error {
	whole, err := procfs.Mappings(r.Tid, 0, addressLimit)
	if err != nil {
		return err
	}
	index := slices.IndexFunc(whole, func(w procfs.Mapping) bool { return w.Start <= m.Start && m.Start < w.End })
	if index < 0 {
		return nil // another thread has unmapped it
	}
	file, err := os.Open(fmt.Sprintf("/proc/%d/map_files/%x-%x", r.Tid, whole[index].Start, whole[index].End))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return r.write(m.Start, io.NewSectionReader(file, info.Size()/2+int64(m.Offset), int64(m.Size())))
}

// write stores bytes in the caller's memory, whatever its protection.
func (r *request) write(address uint64, content io.Reader) error {
	memory, err := r.memory()
	if err != nil {
		return err
	}
	defer memory.Close()
	_, err = io.Copy(io.NewOffsetWriter(memory, int64(address)), content)
	return err
}
