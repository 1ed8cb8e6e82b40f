package step

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/sandbox"
)

// Collect copies the files that match the patterns to dir, each under its path in the container, and returns the
// patterns that matched nothing. An empty workdir is the image's own.
func (s *Session) Collect(ctx context.Context, patterns []string, workdir, dir string) (unmatched []string, err error) {
	if !s.Alive() {
		return slices.Clone(patterns), nil
	}
	files := s.container.Files()
	for _, pattern := range patterns {
		absolute := pattern
		if !path.IsAbs(pattern) {
			if workdir == "" {
				if workdir, err = s.workdir(ctx); err != nil {
					return nil, err
				}
			}
			absolute = path.Join(globEscaper.Replace(workdir), pattern)
		}
		matches, err := fs.Glob(files, path.Join(".", path.Clean(absolute)))
		if err != nil {
			return nil, Failf(journal.Failed, "artifact %q: %v", pattern, err)
		}
		if len(matches) == 0 {
			unmatched = append(unmatched, pattern)
		}
		for _, match := range matches {
			if err := s.copyTree(ctx, files, match, dir); err != nil {
				return nil, Explain(ctx, fmt.Errorf("copy artifact /%s: %w", match, err))
			}
		}
	}
	return unmatched, nil
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// workdir asks the container where its commands start.
func (s *Session) workdir(ctx context.Context) (string, error) {
	var out bytes.Buffer
	process, err := s.container.Spawn(ctx, sandbox.Command{Argv: []string{"/bin/sh", "-c", "pwd"}, Streams: sandbox.Streams{Stdout: &out}})
	if err != nil {
		return "", Explain(ctx, err)
	}
	if code, err := process.Wait(ctx); err != nil || code != 0 {
		return "", Explain(ctx, errors.Join(err, Failf(journal.Failed, "the working directory is not known; set base.workdir, or give artifacts as absolute paths")))
	}
	return strings.TrimSuffix(out.String(), "\n"), nil
}

// copyTree makes only plain files and folders on the host. A link to a file is copied as that file.
func (s *Session) copyTree(ctx context.Context, files fs.FS, root, dir string) error {
	return fs.WalkDir(files, root, func(name string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil && !entry.IsDir() {
			info, err = fs.Stat(files, name)
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			// The workload is still running, and may have removed it.
			s.Logs.Notef("artifact /%s is left out: %v", name, err)
		case entry.IsDir():
		case info.Mode().IsRegular():
			return copyFile(files, name, info, filepath.Join(dir, name))
		default:
			s.Logs.Notef("artifact /%s is left out: it is not a regular file", name)
		}
		return nil
	})
}

func copyFile(files fs.FS, name string, info fs.FileInfo, to string) error {
	source, err := files.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm()&0o755|0o600)
	if err != nil {
		return err
	}
	// A file that is still growing is copied as far as it reached.
	_, err = io.Copy(target, io.LimitReader(source, info.Size()))
	return errors.Join(err, target.Close())
}
