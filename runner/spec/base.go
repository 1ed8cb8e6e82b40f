package spec

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	imagename "github.com/google/go-containerregistry/pkg/name"

	"github.com/lfbatch/lfbatch/runner/spec/internal/doc"
)

// Tree returns the settings of the tree that the node is in.
func (n *Node) Tree() (*Tree, error) {
	return decode(n.root().scope(), (*decoder).tree)
}

func (d *decoder) tree() *Tree {
	job := d.job.root
	readSeed(d.node, d.findings)
	return &Tree{
		Base:        d.base(d.section(job.Get("base"), &baseKeys)),
		CopyRestore: d.choice(job.Get("restore"), restoreModes) == "copy",
		Parallel:    d.parallel(job.Get("parallel")),
		SampleEvery: d.duration(job.Get("sample_every"), 0, time.Millisecond),
	}
}

func (d *decoder) base(m *doc.Node) Base {
	base := Base{
		Image:       d.image(m.Get("image")),
		Files:       d.paths(m.Get("files")),
		Mounts:      d.paths(m.Get("mounts")),
		Env:         d.env(m.Get("env"), nil),
		Workdir:     d.containerPath(m.Get("workdir")),
		User:        d.nonEmpty(m.Get("user"), "a user"),
		HostNetwork: d.choice(m.Get("network"), networks) == "host",
		Hook:        d.containerPath(m.Get("hook")),
	}
	for _, item := range d.oneOrMore(m.Get("setup")) {
		argv, _ := d.command(item)
		base.Setup = append(base.Setup, argv)
	}
	switch command := m.Get("command"); {
	case command == nil:
	case command.Kind == doc.List && len(command.Items) == 0:
		base.Command = []string{}
	default:
		base.Command, _ = d.command(command)
	}
	return base
}

// mainless says that the container is sure to have no main process.
func (b Base) mainless() bool {
	if b.Command == nil {
		return b.Image == "host" || strings.HasPrefix(b.Image, "dir:")
	}
	return len(b.Command) == 0
}

func (d *decoder) image(n *doc.Node) string {
	image := d.nonEmpty(n, "an image")
	kind, place, local := strings.Cut(image, ":")
	if local && (kind == "dir" || kind == "oci" || kind == "docker-archive") {
		host, info := d.hostPath(n, place)
		if info != nil && info.IsDir() == (kind == "docker-archive") {
			d.fail(n, quote(host)+" is the wrong kind of file for "+kind+":", "give a folder to dir: and oci:, and a tar file to docker-archive:")
		}
		return kind + ":" + host
	}
	if image == "" || image == "host" {
		return image
	}
	if _, err := imagename.ParseReference(image); err != nil || strings.Trim(image, "./") != image {
		d.fail(n, quote(image)+" is not an image", "write host, a reference such as python:3.12-slim, oci:DIR, docker-archive:FILE or dir:DIR")
	}
	return image
}

func (d *decoder) paths(n *doc.Node) []Path {
	var paths []Path
	for _, entry := range d.entries(n) {
		pair := Path{Container: d.containerPath(entry.Value)}
		if typed, known := d.text(entry.Key); known {
			pair.Host, _ = d.hostPath(entry.Key, typed)
		}
		paths = append(paths, pair)
	}
	return paths
}

// hostPath makes a path absolute, and checks that something is there.
func (d *decoder) hostPath(n *doc.Node, typed string) (string, fs.FileInfo) {
	host := filepath.Clean(typed)
	if !filepath.IsAbs(host) {
		host = filepath.Join(d.job.Dir, host)
	}
	info, err := os.Stat(host)
	switch {
	case typed == "":
		d.fail(n, "the host path is empty", "write . for the job's own folder")
	case errors.Is(err, fs.ErrNotExist) && typed[0] == '~':
		d.fail(n, quote(typed)+" does not exist: ~ is not expanded", "write the whole path")
	case errors.Is(err, fs.ErrNotExist):
		d.fail(n, quote(typed)+" does not exist (looked for "+host+")", "host paths are relative to the job file")
	case err != nil:
		d.fail(n, "cannot read "+quote(typed)+": "+errors.Unwrap(err).Error(), "check the path and its permissions")
	}
	return host, info
}
