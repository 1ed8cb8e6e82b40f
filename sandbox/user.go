//go:build linux

package sandbox

import (
	"fmt"
	"io"
	"strings"

	"github.com/moby/sys/user"
)

// maxUserFileSize bounds the reading of files that the workload may have replaced.
const maxUserFileSize = 16 << 20

// lookUser resolves USER[:GROUP], by names or numbers, as the container's own files have it.
func (c *Container) lookUser(name string) (*user.ExecUser, error) {
	root := &user.ExecUser{Home: "/root"}
	if name == "" {
		return root, nil
	}
	var files [2]io.Reader
	for i, path := range []string{"etc/passwd", "etc/group"} {
		files[i] = strings.NewReader("root:x:0:0::/root:\n")
		if f, err := c.root.Open(path); err == nil {
			defer f.Close()
			files[i] = io.LimitReader(f, maxUserFileSize)
		}
	}
	found, err := user.GetExecUser(name, &user.ExecUser{Home: "/"}, files[0], files[1])
	if err != nil {
		return nil, workloadError{fmt.Errorf("user %q: %w; add it to the image in `setup`, or give a number", name, err)}
	}
	return found, nil
}
