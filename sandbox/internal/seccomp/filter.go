//go:build linux

// Package seccomp builds system-call filters and answers their notifications.
package seccomp

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Offsets in the kernel's struct seccomp_data, on a little-endian machine.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
	x32Bit       = 0x40000000
)

// Rule gives the action for a call.
type Rule struct {
	Number uintptr
	// With Values, the rule holds only if the low half of argument Arg is one of them.
	Arg    int
	Values []uint32
	Action uint32
}

// Refuse returns rules that make calls fail as if the kernel lacked them.
func Refuse(numbers ...uintptr) []Rule {
	rules := make([]Rule, len(numbers))
	for i, number := range numbers {
		rules[i] = Rule{Number: number, Action: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	}
	return rules
}

// Filter compiles rules. The first that holds decides, and other calls are allowed. A process that uses another
// instruction set is killed, since its calls have other numbers and would slip past the rules.
func Filter(rules []Rule) []unix.SockFilter {
	arch := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	filter := []unix.SockFilter{
		load(offsetArch), ifEqual(arch, 1, 0), verdict(unix.SECCOMP_RET_KILL_PROCESS),
		load(offsetNumber), {Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: x32Bit, Jf: 1},
		verdict(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)),
	}
	for _, rule := range rules {
		count := len(rule.Values)
		if count == 0 {
			filter = append(filter, ifEqual(uint32(rule.Number), 0, 1), verdict(rule.Action))
			continue
		}
		filter = append(filter, ifEqual(uint32(rule.Number), 0, count+3), load(uint32(offsetArgs+8*rule.Arg)))
		for i, value := range rule.Values {
			miss := 0
			if i == count-1 {
				miss = 1
			}
			filter = append(filter, ifEqual(value, count-1-i, miss))
		}
		filter = append(filter, verdict(rule.Action), load(offsetNumber))
	}
	return append(filter, verdict(unix.SECCOMP_RET_ALLOW))
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func ifEqual(value uint32, skipIfSo, skipIfNot int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: uint8(skipIfSo), Jf: uint8(skipIfNot)}
}

func verdict(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}
