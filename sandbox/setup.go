//go:build linux

package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/fsutil"
	"github.com/lfbatch/lfbatch/sandbox/internal/store"
)

// setUp puts on the template's image one layer with the job's files and what its set-up commands made of them.
func (e *Engine) setUp(ctx context.Context, t *Template, base Base, progress io.Writer) error {
	key, err := setupKey(t, base)
	if err != nil {
		return fmt.Errorf("read the files for the set-up: %w", err)
	}
	cached := e.state.Path(store.Setups, key)
	if _, err := os.Stat(cached); err != nil {
		if err := e.runSetup(ctx, *t, base, cached, progress); err != nil {
			return err
		}
	}
	t.files = e.layers.Borrow(cached, t.files.Dirs()[0])
	return nil
}

func (e *Engine) runSetup(ctx context.Context, t Template, base Base, cached string, progress io.Writer) error {
	t.command, t.hook, t.user, t.hostNetwork = nil, "", "", true
	if err := t.furnish(base.Files, true); err != nil {
		return err
	}
	defer t.files.Release() //nolint:errcheck // what is left goes with the scratch folder
	c, err := e.Start(ctx, &t, Launch{})
	if err != nil {
		return err
	}
	defer c.Close()
	for _, argv := range base.Setup {
		if err := c.runSetupCommand(ctx, argv, progress); err != nil {
			return err
		}
	}
	c.endProcesses()
	cut, err := c.upper.Cut(c.root, nil)
	if err != nil {
		return err
	}
	files, err := cut.Move()
	if err != nil {
		return err
	}
	draft := e.scratch.path("setup-" + e.newID())
	if err := errors.Join(files.Export(draft), files.Release()); err != nil {
		return fmt.Errorf("keep the result of the set-up: %w", err)
	}
	return publish(draft, cached)
}

// publish moves a finished folder to its place in the state folder, unless another run was quicker.
func publish(draft, final string) error {
	dir, err := os.Open(draft)
	if err != nil {
		return err
	}
	defer dir.Close()
	// After a power cut, the name must not be there without the content.
	if err := errors.Join(unix.Syncfs(int(dir.Fd())), os.MkdirAll(filepath.Dir(final), 0o700)); err != nil {
		return err
	}
	if err := os.Rename(draft, final); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func (c *Container) runSetupCommand(ctx context.Context, argv []string, progress io.Writer) error {
	shown := strings.Join(argv, " ")
	if len(argv) == 3 && argv[1] == "-c" {
		shown = argv[2]
	}
	fmt.Fprintln(progress, "setup:", shown)
	output := &tail{}
	exit, err := c.Exec(ctx, Command{Argv: argv, Streams: Streams{output, output}})
	if err == nil && exit != 0 {
		err = workloadError{fmt.Errorf("the setup command `%s` exited with code %d:\n%s", shown, exit, output)}
	}
	return err
}

// tail keeps the end of what is written to it.
type tail struct {
	mu    sync.Mutex
	bytes []byte
}

const tailSize = 4 << 10

func (t *tail) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bytes = append(t.bytes, b...)
	t.bytes = t.bytes[max(0, len(t.bytes)-tailSize):]
	return len(b), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.bytes)
}

// setupKey covers all that the set-up can read but the network. Mounts may be huge, so they go by sizes and times.
func setupKey(t *Template, base Base) (string, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "1 %q %q %q %q %q\n", t.digest, t.env, t.workdir, t.user, base.Setup)
	for _, mount := range t.mounts {
		digest, err := treeDigest(mount.Host)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(hash, "%q %s\n", mount.Container, digest)
	}
	for _, file := range base.Files {
		top, err := filepath.EvalSymlinks(file.Host)
		if err == nil {
			err = hashEntry(hash, file.Container+"\x00"+filepath.Base(file.Host), top)
		}
		if err == nil {
			err = fsutil.Walk(top, func(name string, _ *unix.Stat_t) error { return hashEntry(hash, name, filepath.Join(top, name)) })
		}
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16]), nil
}

func hashEntry(hash io.Writer, name, path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	target, _ := os.Readlink(path)
	fmt.Fprintf(hash, "%q %v %q\n", name, info.Mode(), target)
	if !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	fmt.Fprintln(hash, info.Size())
	_, err = io.Copy(hash, f)
	return err
}
