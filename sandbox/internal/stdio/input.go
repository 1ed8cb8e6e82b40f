//go:build linux

package stdio

import (
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Input writes to one FIFO. It stays open, so the reader never sees the end of its input.
type Input struct {
	file *os.File
	raw  syscall.RawConn
	turn chan struct{} // one message at a time
	hold sync.Mutex
}

// NewInput creates the FIFO.
func NewInput(path string, mode uint32) (*Input, error) {
	file, err := create(path, mode, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	raw, err := file.SyscallConn()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &Input{file: file, raw: raw, turn: make(chan struct{}, 1)}, nil
}

// Write waits until the FIFO has taken all of data.
func (in *Input) Write(ctx context.Context, data []byte) error {
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = in.file.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	var failure error
	err := in.raw.Write(func(fd uintptr) bool {
		in.hold.Lock()
		defer in.hold.Unlock()
		var n int
		for len(data) > 0 && failure == nil {
			if n, failure = unix.Write(int(fd), data); errors.Is(failure, unix.EAGAIN) {
				failure = nil
				return false
			}
			data = data[max(n, 0):]
		}
		return true
	})
	if !stop() {
		<-interrupted
		_ = in.file.SetWriteDeadline(time.Time{})
		if err != nil {
			return ctx.Err()
		}
	}
	return errors.Join(err, failure)
}

// Hold keeps the unread input as it is until release is called.
func (in *Input) Hold() (release func()) {
	in.hold.Lock()
	return in.hold.Unlock
}

// Close ends any Write.
func (in *Input) Close() { in.file.Close() }
