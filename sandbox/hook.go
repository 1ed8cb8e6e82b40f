//go:build linux

package sandbox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/lfbatch/lfbatch/sandbox/internal/fsutil"
)

// hookTimeout leaves a workload time to finish what it is doing before it answers.
const hookTimeout = 10 * time.Second

// callHook sends one line to the workload's hook, if it has one, and waits for OK.
func (c *Container) callHook(ctx context.Context, line string) error {
	if c.template.hook == "" {
		return nil
	}
	conn, err := c.dialHook(ctx)
	switch {
	case err == nil:
		return c.converse(ctx, conn, line)
	case c.mainHasEnded(): // which is no failure, and leaves nobody to tell
		return nil
	}
	return workloadError{fmt.Errorf("nothing listens on the hook %s for %s (%w): make the warm-up wait until the workload does",
		c.template.hook, line, err)}
}

func (c *Container) mainHasEnded() bool {
	c.Flush()
	main := c.Main()
	if main == nil {
		return false
	}
	select {
	case <-main.Done():
		return true
	default:
		return false
	}
}

func (c *Container) dialHook(ctx context.Context) (net.Conn, error) {
	socket, err := c.root.Find(c.template.hook, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer socket.Close()
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", fsutil.Reopen(socket))
	return conn, errors.Unwrap(err)
}

func (c *Container) converse(ctx context.Context, conn net.Conn, line string) error {
	defer conn.Close()
	waiting, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	defer context.AfterFunc(waiting, func() { conn.Close() })()
	var answer string
	_, err := fmt.Fprintln(conn, line)
	if err == nil {
		answer, err = bufio.NewReader(io.LimitReader(conn, 1024)).ReadString('\n')
	}
	switch answer = strings.TrimSpace(answer); {
	case answer == "OK":
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case waiting.Err() != nil:
		err = fmt.Errorf("timed out: it did not answer %s within %v", line, hookTimeout)
	case answer == "":
		err = fmt.Errorf("closed the connection without answering %s (%w)", line, err)
	default:
		err = fmt.Errorf("answered %s with %q", line, answer)
	}
	return c.blame(workloadError{fmt.Errorf("the hook %s %w; it must answer each line with OK", c.template.hook, err)})
}
