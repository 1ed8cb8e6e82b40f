//go:build linux

package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lfbatch/lfbatch/memfile"
	"github.com/lfbatch/lfbatch/sandbox/internal/fsutil"
	"github.com/lfbatch/lfbatch/sandbox/internal/initd"
	"github.com/lfbatch/lfbatch/sandbox/internal/store"
)

// savedState is the folder of a save that has a snapshot's own entries, all but its memory files.
const savedState = "state"

// saver remembers what an engine has written to disk, so that its later saves share it.
type saver struct {
	mu     sync.Mutex
	memory *memfile.Exporter
	layers map[string]string // the saved copy of each of the engine's layers
}

// Save writes a snapshot to the state folder, where it stays, through reboots, until Discard or GC. It waits for one
// that is still being written.
func (e *Engine) Save(ctx context.Context, snapshot *Snapshot) (id string, err error) {
	source, err := snapshot.ready(ctx)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, source.Release()) }()
	draft := e.scratch.path("save-" + e.newID())
	if err = e.writeSave(ctx, source.Value, draft); err == nil {
		id, err = e.state.PublishSave(draft)
	}
	if err != nil {
		return "", errors.Join(fmt.Errorf("save a snapshot in %s: %w", e.state.Dir, err), os.RemoveAll(draft), e.pruneSaved())
	}
	return id, nil
}

func (e *Engine) writeSave(ctx context.Context, im *image, draft string) (err error) {
	e.saver.mu.Lock()
	defer e.saver.mu.Unlock()
	if e.saver.memory == nil {
		e.saver.memory, e.saver.layers = memfile.NewExporter(e.scratch.path("exported")), map[string]string{}
	}
	manifest := &store.Manifest{Machine: thisMachine(), Template: im.template.record(), Zombies: im.zombies}
	if manifest.Init, err = json.Marshal(im.init); err != nil {
		return err
	}
	if manifest.HostFiles, err = im.hostFiles(); err != nil {
		return err
	}
	if err := os.Mkdir(draft, 0o700); err != nil {
		return err
	}
	if err := e.saveFiles(ctx, im, draft, manifest); err != nil {
		return err
	}
	if im.memory != nil {
		if err := e.saver.memory.Export(im.memory, filepath.Join(draft, memName)); err != nil {
			return err
		}
	}
	return errors.Join(copyState(filepath.Join(draft, savedState), im.dir),
		(&fsutil.Copier{}).Tree(filepath.Join(draft, initd.Name), im.template.initFile), manifest.Write(draft), ctx.Err())
}

func copyState(to, from string) error {
	entries, err := os.ReadDir(from)
	err = errors.Join(err, os.MkdirAll(to, 0o700))
	copier := &fsutil.Copier{}
	for _, entry := range entries {
		if err == nil && entry.Name() != memName {
			err = copier.Tree(filepath.Join(to, entry.Name()), filepath.Join(from, entry.Name()))
		}
	}
	return err
}

func (e *Engine) saveFiles(ctx context.Context, im *image, draft string, manifest *store.Manifest) error {
	outline := im.files.Outline()
	if !cachedImage(im.template.image) {
		outline.Dirs = outline.Dirs[:len(outline.Dirs)-1]
	}
	for _, dir := range outline.Dirs {
		saved, err := e.saveLayer(dir, draft)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		manifest.Layers = append(manifest.Layers, strings.TrimPrefix(saved, e.state.Dir+"/"))
	}
	manifest.BaseLayers = outline.Base
	for path, record := range outline.Origins {
		manifest.Origins = append(manifest.Origins, store.Origin{Path: []byte(path), Record: record})
	}
	anchors, err := im.files.Anchors()
	return errors.Join(err, e.state.KeepAnchors(anchors))
}

// cachedImage says whether an image's files are in the state folder.
func cachedImage(ref string) bool { return ref != hostImage && !strings.HasPrefix(ref, "dir:") }

// saveLayer returns the place in the state folder where a layer outlives the engine.
func (e *Engine) saveLayer(dir, draft string) (string, error) {
	if !strings.HasPrefix(dir, e.run.Dir+"/") {
		return dir, e.state.ClaimLayer(draft, dir)
	}
	if saved, found := e.saver.layers[dir]; found {
		if err := e.state.ClaimLayer(draft, saved); !errors.Is(err, fs.ErrNotExist) { // or it has been discarded
			return saved, err
		}
	}
	saved, err := e.state.NewLayer(draft)
	if err == nil {
		err = (&fsutil.Copier{}).Tree(saved, dir)
	}
	if err == nil {
		e.saver.layers[dir] = saved
	}
	return saved, err
}

// Discard deletes a saved snapshot. What has been loaded from it is not affected.
func (e *Engine) Discard(id string) error {
	if err := e.state.RemoveSave(id); err != nil {
		return e.explainMissing(id, err)
	}
	return e.pruneSaved()
}

func (e *Engine) pruneSaved() error {
	e.saver.mu.Lock()
	defer e.saver.mu.Unlock()
	err := e.state.PruneLayers()
	if e.saver.memory != nil {
		err = errors.Join(err, e.saver.memory.Prune())
	}
	return err
}

// unsharedSize returns the bytes that removing a folder frees, which leaves out files that have a name elsewhere.
func unsharedSize(dir string) (size int64) {
	names := map[uint64]uint64{}
	_ = fsutil.Walk(dir, func(_ string, stat *unix.Stat_t) error { // what cannot be read is not counted
		if names[stat.Ino]++; stat.Mode&unix.S_IFMT == unix.S_IFDIR || names[stat.Ino] == uint64(stat.Nlink) { //nolint:unconvert // Nlink is narrower on arm64
			size += stat.Blocks * 512
		}
		return nil
	})
	return size
}

func (t *Template) record() store.Template {
	record := store.Template{
		Image: t.image, Digest: t.digest, MountPoints: t.mountPoints, Command: t.command, Env: t.env, Workdir: t.workdir,
		User: t.user, Hook: t.hook, HostNetwork: t.hostNetwork, CopyRestore: t.copyRestore,
	}
	for _, mount := range t.mounts {
		record.Mounts = append(record.Mounts, store.Mount(mount))
	}
	return record
}

// recordedTemplate returns a template that serves forks, and has no files to start a container from.
func recordedTemplate(record store.Template) *Template {
	t := &Template{
		image: record.Image, digest: record.Digest, mountPoints: record.MountPoints, command: record.Command, env: record.Env,
		workdir: record.Workdir, user: record.User, hook: record.Hook, hostNetwork: record.HostNetwork, copyRestore: record.CopyRestore,
	}
	for _, mount := range record.Mounts {
		t.mounts = append(t.mounts, Path(mount))
	}
	return t
}
