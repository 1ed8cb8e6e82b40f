//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/sandbox/internal/fsutil"
	"github.com/lfbatch/lfbatch/sandbox/internal/initd"
)

// furnish adds a layer with the job's files, and with what every container needs and an image may lack. first says
// that the image has no layer above it yet.
func (t *Template) furnish(files []Path, first bool) (err error) {
	upper, err := t.files.NewUpper()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, upper.Remove()) }()
	root, err := upper.Open()
	if err != nil {
		return fmt.Errorf("%w; the state folder must be on a local file system such as ext4, XFS or btrfs, and outside the image", err)
	}
	defer root.Close()
	f := furnisher{strings.TrimSuffix(root.Dir(), "/.")}
	if first && t.image == hostImage {
		if err := f.copyHostEtc(); err != nil {
			return fmt.Errorf("copy the host's /etc: %w", err)
		}
	}
	if err := errors.Join(f.makeFolders(), f.writeNames(t.hostNetwork)); err != nil {
		return fmt.Errorf("prepare the container's files: %w", err)
	}
	for _, file := range files {
		if err := f.copyIn(file); err != nil {
			return fmt.Errorf("copy %s to %s in the container: %w", file.Host, file.Container, f.plain(err))
		}
	}
	if err := t.makeMountPoints(f); err != nil {
		return err
	}
	if _, err := f.ensureDir(t.workdir); err != nil {
		return fmt.Errorf("create the working folder %s: %w", t.workdir, f.plain(err))
	}
	cut, err := upper.Cut(root, nil)
	if err == nil {
		t.files, err = cut.Move()
	}
	return err
}

// furnisher writes to a mounted root in which nothing runs yet, so a path stays as it was resolved.
type furnisher struct{ root string }

func (f furnisher) resolve(name string) (string, error) { return securejoin.SecureJoin(f.root, name) }

// plain takes the engine's path to the root out of an error.
func (f furnisher) plain(err error) error {
	return errors.New(strings.ReplaceAll(err.Error(), f.root, ""))
}

func (f furnisher) ensureDir(name string) (string, error) {
	dir, err := f.resolve(name)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(dir + "/."); err == nil && info.IsDir() {
		return dir, nil
	}
	if _, err := f.ensureDir(path.Dir(strings.TrimPrefix(dir, f.root))); err != nil {
		return "", err
	}
	return dir, makeDir(dir, 0o755)
}

// copyHostEtc copies rather than masks, so that a secret which appears there later cannot show through.
func (f furnisher) copyHostEtc() error {
	copier := fsutil.Copier{DropAttributes: "security.", Skip: func(stat *unix.Stat_t) bool {
		return stat.Mode&unix.S_IROTH == 0 || (stat.Mode&unix.S_IFMT == unix.S_IFDIR && stat.Mode&unix.S_IXOTH == 0)
	}}
	return copier.Tree(filepath.Join(f.root, "etc"), "/etc")
}

func (f furnisher) makeFolders() error {
	var errs []error
	for _, name := range []string{"/proc", "/sys", "/dev", initd.Dir} { // mount points, which must not be links
		if info, err := os.Lstat(f.root + name); err != nil || !info.IsDir() {
			errs = append(errs, os.RemoveAll(f.root+name), makeDir(f.root+name, 0o755))
		}
	}
	for _, usual := range []struct {
		name string
		mode uint32
	}{{"/etc", 0o755}, {"/run", 0o755}, {"/var", 0o755}, {"/root", 0o700}, {"/tmp", 0o1777}, {"/var/tmp", 0o1777}} {
		dir, err := f.resolve(usual.name)
		if _, statErr := os.Lstat(dir); err == nil && errors.Is(statErr, fs.ErrNotExist) {
			if _, err = f.ensureDir(usual.name); err == nil {
				err = unix.Chmod(dir, usual.mode)
			}
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// writeNames makes localhost and the container's own name resolve, and with the host's network all others too.
func (f furnisher) writeNames(hostNetwork bool) error {
	etc, err := f.resolve("/etc")
	if err != nil {
		return err
	}
	replace := func(name string, content []byte) error {
		return errors.Join(os.RemoveAll(filepath.Join(etc, name)), writeFile(filepath.Join(etc, name), content, 0o644))
	}
	var hosts []byte
	if own, err := f.resolve("/etc/hosts"); err == nil && isRegular(own) {
		hosts, _ = os.ReadFile(own)
	}
	lines := []string{"127.0.0.1\tlocalhost\n", "127.0.0.1\t" + hostname + "\n"}
	if hostNetwork {
		resolver, _ := os.ReadFile("/etc/resolv.conf") // a host may have neither
		known, _ := os.ReadFile("/etc/hosts")
		lines, err = slices.AppendSeq(lines, strings.Lines(string(known))), replace("resolv.conf", resolver)
	}
	for _, line := range lines {
		if line = "\n" + strings.TrimSpace(line) + "\n"; !strings.Contains("\n"+string(hosts), line) {
			hosts = append([]byte(strings.TrimSuffix(string(hosts), "\n")), line...)
		}
	}
	return errors.Join(err, replace("hosts", hosts), replace("hostname", []byte(hostname+"\n")))
}

func isRegular(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

// copyIn copies as `cp -r` does into a folder that exists: a folder's content is merged in, and a file is put inside.
func (f furnisher) copyIn(file Path) error {
	from, err := filepath.EvalSymlinks(file.Host)
	if err != nil {
		return err
	}
	to, err := f.resolve(file.Container)
	if err != nil {
		return err
	}
	name := file.Container
	if there, err := os.Stat(to); isRegular(from) && (strings.HasSuffix(name, "/") || (err == nil && there.IsDir())) {
		name = path.Join(name, filepath.Base(file.Host))
	}
	return f.merge(name, from, &fsutil.Copier{DropAttributes: "security.", AsRoot: true})
}

func (f furnisher) merge(name, from string, copier *fsutil.Copier) error {
	parent, err := f.ensureDir(path.Dir(name))
	info, statErr := os.Lstat(from)
	if err = errors.Join(err, statErr); err != nil {
		return err
	}
	to := filepath.Join(parent, path.Base(name))
	resolved, err := f.resolve(name)
	if there, statErr := os.Stat(resolved); err != nil || statErr != nil || !there.IsDir() || !info.IsDir() {
		if err := os.Remove(to); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return copier.Tree(to, from)
	}
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if err == nil {
			err = f.merge(path.Join(name, entry.Name()), filepath.Join(from, entry.Name()), copier)
		}
	}
	return err
}

func (t *Template) makeMountPoints(f furnisher) error {
	t.mountPoints = nil
	for _, mount := range t.mounts {
		point, err := f.makeMountPoint(mount)
		var beneath []string
		if err == nil {
			beneath, err = submounts(mount.Host, point)
		}
		if err != nil {
			return fmt.Errorf("mount %s at %s: %w", mount.Host, mount.Container, f.plain(err))
		}
		t.mountPoints = append(append(t.mountPoints, point), beneath...)
	}
	return nil
}

// makeMountPoint returns the mount's place in the container, with links resolved.
func (f furnisher) makeMountPoint(mount Path) (string, error) {
	info, err := os.Stat(mount.Host)
	if err != nil {
		return "", err
	}
	point, err := f.resolve(mount.Container)
	if err != nil {
		return "", err
	}
	inside := strings.TrimPrefix(point, f.root)
	if info.IsDir() {
		_, err = f.ensureDir(inside)
	} else if _, err = f.ensureDir(path.Dir(inside)); err == nil && !isRegular(point) {
		err = unix.Mknod(point, unix.S_IFREG|0o644, 0)
	}
	return inside, err
}
