//go:build linux

package initd

import (
	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/script"
)

// User is whom a command runs as. The zero User is root.
type User struct {
	ID, Group   int
	OtherGroups []int
}

// become adds the steps that change to the user. Leaving root drops all capabilities.
func (u User) become(p *script.Program) {
	groups := make([]uint32, len(u.OtherGroups))
	for i, group := range u.OtherGroups {
		groups[i] = uint32(group)
	}
	p.Must("set the groups", unix.SYS_SETGROUPS, len(groups), groups)
	p.Must("set the group", unix.SYS_SETRESGID, u.Group, u.Group, u.Group)
	p.Must("set the user", unix.SYS_SETRESUID, u.ID, u.ID, u.ID)
}
