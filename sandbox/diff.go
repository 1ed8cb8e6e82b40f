//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/lfbatch/lfbatch/sandbox/internal/changes"
	"github.com/lfbatch/lfbatch/sandbox/internal/store"
)

// Comparison asks how the files of two saved snapshots differ.
type Comparison struct {
	// Old and New are what Save returned.
	Old, New string
	// Path limits it to one folder or file. It is relative to the working folder, and empty for everything.
	Path string
	// Patch, if set, receives a patch for `git apply`, whose names are relative to Path.
	Patch io.Writer
}

// Change is a path whose content, type, permissions or owner differs.
type Change struct {
	Path string `json:"path"`
	// Kind is "added", "deleted" or "modified". Old is nil for the first, and New for the second.
	Kind string     `json:"change"`
	Old  *FileState `json:"old,omitempty"`
	New  *FileState `json:"new,omitempty"`
	// Patched says that Comparison.Patch has it. Git knows no folders, owners or special files, and guards .git.
	Patched bool `json:"-"`
}

// FileState is what one snapshot has at a path.
type FileState struct {
	// Type is "file", "folder", "link" or "special". Mode is in octal, and Owner is UID:GID.
	Type  string `json:"type"`
	Mode  string `json:"mode"`
	Owner string `json:"owner"`
	// Size is set for a file, and Target for a link.
	Size   *int64 `json:"size,omitempty"`
	Target string `json:"target,omitempty"`
}

// ErrNoPath says that neither snapshot has the path to compare.
var ErrNoPath = errors.New("neither snapshot has this path")

// savedView is the mounted files of a save.
type savedView struct {
	root     string
	layers   []string
	template store.Template
}

// Diff compares the files of two saved snapshots. It also works on those that no longer fit the machine's processor
// or programs.
func (e *Engine) Diff(ctx context.Context, c Comparison) (_ []Change, err error) {
	var undo undoList
	defer func() { err = errors.Join(err, undo.run()) }()
	before, err := e.viewSave(ctx, c.Old, &undo)
	if err != nil {
		return nil, err
	}
	after, err := e.viewSave(ctx, c.New, &undo)
	if err != nil {
		return nil, err
	}
	scope, top, err := findScope(c.Path, after, before)
	if err != nil {
		return nil, err
	}
	pairs, err := changes.Comparison{Old: before.root, New: after.root, Layers: unshared(before, after), Scope: scope}.Pairs(ctx)
	if err != nil {
		return nil, fmt.Errorf("compare the files: %w", err)
	}
	list := make([]Change, len(pairs))
	for i, pair := range pairs {
		if list[i] = describeChange(pair); c.Patch != nil {
			list[i].Patched, err = changes.WritePatch(c.Patch, strings.TrimPrefix(pair.Path[len(top):], "/"), pair)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf("write the patch of %q: %w", pair.Path, err)
		}
	}
	return list, nil
}

func (e *Engine) viewSave(ctx context.Context, id string, undo *undoList) (view savedView, err error) {
	err = e.readSave(id, func(_ string, manifest *store.Manifest) error {
		files, err := e.loadFiles(ctx, manifest)
		if err != nil {
			return err
		}
		undo.add(files.Release)
		root, err := files.View()
		if err != nil {
			return err
		}
		undo.addQuiet(root.Close)
		view = savedView{strings.TrimSuffix(root.Dir(), "/."), files.Dirs(), manifest.Template}
		return nil
	})
	return view, err
}

// findScope resolves a path in the first view that has it. top is the folder that names in a patch start from.
func findScope(name string, views ...savedView) (scope, top string, err error) {
	if name == "" {
		return "/", "/", nil
	}
	name = resolve(views[0].template.Workdir, name)
	for _, view := range views {
		place, err := furnisher{view.root}.resolve(name)
		if info, statErr := os.Stat(place); err == nil && statErr == nil {
			if scope = path.Clean("/" + strings.TrimPrefix(place, view.root)); info.IsDir() {
				return scope, scope, nil
			}
			return scope, path.Dir(scope), nil
		}
	}
	return "", "", fmt.Errorf("%s: %w", name, ErrNoPath)
}

// unshared returns the layers above those that both views have at the bottom.
func unshared(a, b savedView) []string {
	one, other := a.layers, b.layers
	if a.template.Image == b.template.Image && !cachedImage(a.template.Image) { // one image under two names
		one, other = one[:len(one)-1], other[:len(other)-1]
	} else if one[len(one)-1] != other[len(other)-1] {
		return slices.Concat(one, other)
	}
	for len(one) > 0 && len(other) > 0 && one[len(one)-1] == other[len(other)-1] {
		one, other = one[:len(one)-1], other[:len(other)-1]
	}
	return slices.Concat(one, other)
}

func describeChange(pair changes.Pair) Change {
	change := Change{Path: pair.Path, Kind: "modified", Old: describeEntry(pair.Old), New: describeEntry(pair.New)}
	if pair.Old == nil {
		change.Kind = "added"
	} else if pair.New == nil {
		change.Kind = "deleted"
	}
	return change
}

func describeEntry(entry *changes.Entry) *FileState {
	if entry == nil {
		return nil
	}
	stat := entry.Sys().(*syscall.Stat_t)
	state := &FileState{
		Type: "special", Mode: fmt.Sprintf("%04o", stat.Mode&0o7777), Owner: fmt.Sprintf("%d:%d", stat.Uid, stat.Gid), Target: entry.Target,
	}
	switch kind := entry.Mode().Type(); {
	case kind.IsRegular():
		state.Type, state.Size = "file", new(entry.Size())
	case kind.IsDir():
		state.Type = "folder"
	case kind == fs.ModeSymlink:
		state.Type = "link"
	}
	return state
}
