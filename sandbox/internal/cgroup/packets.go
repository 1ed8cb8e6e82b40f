//go:build linux

package cgroup

import (
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// DropPackets keeps every packet from the cgroup's sockets until undo is called. The two ends of a connection are
// dumped, and restored, one after the other, and the kernel goes on sending in between. TCP sends what was dropped
// again. Unlike a firewall rule this needs no tool, and touches nothing else in the host's network.
func (g Group) DropPackets() (undo func() error, err error) {
	program, err := dropAll()
	if err != nil {
		return nil, fmt.Errorf("load a packet filter, which needs a kernel with CONFIG_CGROUP_BPF: %w", err)
	}
	change := func(command uintptr, flags uint32) error {
		dir, err := unix.Open(g.Unified, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			defer unix.Close(dir)
			attach := [4]uint32{uint32(dir), uint32(program), unix.BPF_CGROUP_INET_INGRESS, flags}
			_, err = bpf(command, unsafe.Pointer(&attach), unsafe.Sizeof(attach))
		}
		if err != nil {
			return fmt.Errorf("change the packet filter of %s: %w", g.Unified, err)
		}
		return nil
	}
	return sync.OnceValue(func() error { return change(unix.BPF_PROG_DETACH, 0) }), change(unix.BPF_PROG_ATTACH, unix.BPF_F_ALLOW_MULTI)
}

// dropAll loads the program `return 0`, once.
var dropAll = sync.OnceValues(func() (int, error) {
	instructions := [2]uint64{unix.BPF_ALU64 | unix.BPF_MOV, unix.BPF_JMP | unix.BPF_EXIT}
	license := [1]byte{}
	load := struct {
		kind, count           uint32
		instructions, license unsafe.Pointer
	}{unix.BPF_PROG_TYPE_CGROUP_SKB, uint32(len(instructions)), unsafe.Pointer(&instructions), unsafe.Pointer(&license)}
	return bpf(unix.BPF_PROG_LOAD, unsafe.Pointer(&load), unsafe.Sizeof(load))
})

func bpf(command uintptr, attributes unsafe.Pointer, size uintptr) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(attributes), size)
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EAGAIN { // the verifier met a signal
			return -1, errno
		}
	}
}
