//go:build linux

package server

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"

	"github.com/lfbatch/lfbatch/sandbox"
	"github.com/lfbatch/lfbatch/sandbox/client"
	"github.com/lfbatch/lfbatch/sandbox/internal/archive"
)

// Copies pass through a file, so that a slow client never holds a sandbox's turn, and one that hangs up changes nothing.

// spool checks a request to copy, and returns its path in the sandbox and a file without a name.
func (s *server) spool(r *http.Request) (name string, spool *os.File, err error) {
	name = r.URL.Query().Get("path")
	if err := checkContainerPath("path", name); err != nil {
		return "", nil, err
	}
	if _, err := s.find(targetOf(r).sandbox); err != nil {
		return "", nil, err
	}
	if spool, err = os.CreateTemp(s.journal.dir.Name(), "copy-"); err != nil {
		return "", nil, err
	}
	return name, spool, os.Remove(spool.Name())
}

func (s *server) withFiles(ctx context.Context, ref, verb string, use func(*sandbox.Container) error) error {
	b, err := s.take(ctx, ref, verb, client.Running, client.Frozen)
	if err != nil {
		return err
	}
	defer b.release()
	err = use(b.container)
	isAny := func(causes ...error) bool {
		return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
	}
	switch {
	case isAny(fs.ErrNotExist):
		return refuse(client.NotFound, "cannot %s %s: %v", verb, b.label(), err)
	case isAny(archive.ErrUnfit, tar.ErrHeader, io.ErrUnexpectedEOF, fs.ErrExist, fs.ErrPermission, fs.ErrInvalid,
		syscall.ENOTDIR, syscall.EISDIR, syscall.EROFS, syscall.ELOOP, syscall.ENAMETOOLONG):
		return refuse(client.Invalid, "cannot %s %s: %v", verb, b.label(), err)
	}
	return err
}

func (s *server) download(w http.ResponseWriter, r *http.Request) error {
	name, spool, err := s.spool(r)
	if err != nil {
		return err
	}
	defer spool.Close()
	err = s.withFiles(r.Context(), targetOf(r).sandbox, "copy "+name+" out of", func(c *sandbox.Container) error {
		return archive.Pack(r.Context(), spool, c.Files(), archive.Relative(name), path.Base(path.Clean(name)))
	})
	if err != nil {
		return err
	}
	size, err := spool.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-tar")
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	_, _ = io.Copy(w, io.NewSectionReader(spool, 0, size)) // the client notices a short body
	return nil
}

func (s *server) upload(w http.ResponseWriter, r *http.Request) error {
	name, spool, err := s.spool(r)
	if err != nil {
		return err
	}
	defer spool.Close()
	// Half of the free space leaves room for the unpacked copy.
	var disk syscall.Statfs_t
	if err := syscall.Fstatfs(int(spool.Fd()), &disk); err != nil {
		return err
	}
	size, err := receive(spool, w, r, int64(disk.Bavail)*disk.Bsize/2)
	if err != nil {
		return err
	}
	err = s.withFiles(r.Context(), targetOf(r).sandbox, "copy to "+name+" in", func(c *sandbox.Container) error {
		return archive.Unpack(io.NewSectionReader(spool, 0, size), name, c.OpenFolder)
	})
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
