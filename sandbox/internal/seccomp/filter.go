//go:build linux

// Package seccomp builds system-call filters and answers their notifications.
package seccomp

import "golang.org/x/sys/unix"

// Offsets in the kernel's struct seccomp_data, on a little-endian machine.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

// Rule gives the action for a call.
type Rule struct {
	Number uintptr
	// AndLater extends the rule to all higher numbers.
	AndLater bool
	// With Values, the rule holds only if the low half of argument Arg is one of them. With AnyBit, only if it has one
	// of those bits.
	Arg    int
	Values []uint32
	AnyBit uint32
	Action uint32
}

// Filter compiles rules. The first that holds decides, and other calls are allowed. A process that uses another
// instruction set is killed, since its calls have other numbers and would slip past the rules.
func Filter(rules []Rule) []unix.SockFilter {
	filter := []unix.SockFilter{load(offsetArch), jump(unix.BPF_JEQ, auditArch, 1, 0), verdict(unix.SECCOMP_RET_KILL_PROCESS), load(offsetNumber)}
	for _, rule := range rules {
		test, body := uint16(unix.BPF_JEQ), rule.body()
		if rule.AndLater {
			test = unix.BPF_JGE
		}
		filter = append(append(filter, jump(test, uint32(rule.Number), 0, len(body))), body...)
	}
	return append(filter, verdict(unix.SECCOMP_RET_ALLOW))
}

// body is what follows a match of the number. It ends in the action, or with the number loaded again.
func (r Rule) body() []unix.SockFilter {
	var tests []unix.SockFilter
	for i, value := range r.Values {
		tests = append(tests, jump(unix.BPF_JEQ, value, len(r.Values)-1-i, 0))
	}
	if r.AnyBit != 0 {
		tests = []unix.SockFilter{jump(unix.BPF_JSET, r.AnyBit, 0, 0)}
	}
	if len(tests) == 0 {
		return []unix.SockFilter{verdict(r.Action)}
	}
	tests[len(tests)-1].Jf = 1
	return append(append([]unix.SockFilter{load(uint32(offsetArgs + 8*r.Arg))}, tests...), verdict(r.Action), load(offsetNumber))
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jump(test uint16, value uint32, skipIfSo, skipIfNot int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(skipIfSo), Jf: uint8(skipIfNot)}
}

func verdict(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}
