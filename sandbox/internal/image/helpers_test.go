//go:build linux

package image

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

type entry struct {
	tar.Header
	content string
}

type layer []entry

func file(name, content string) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(content))}, content}
}

func folder(name string) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

func symlink(name, target string) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

func hardLink(name, target string) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

func (l layer) tar() []byte {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, e := range l {
		check(archive.WriteHeader(&e.Header))
		must(archive.Write([]byte(e.content)))
	}
	check(archive.Close())
	return buffer.Bytes()
}

func (l layer) build(options ...tarball.LayerOption) v1.Layer {
	data := l.tar()
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(data)), nil
	}, options...))
}

func imageFor(architecture string, config v1.Config, layers ...layer) v1.Image {
	image := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: config}))
	for _, l := range layers {
		image = must(mutate.AppendLayers(image, l.build()))
	}
	return image
}

func imageOf(layers ...layer) v1.Image {
	return imageFor(platform.Architecture, v1.Config{}, layers...)
}

func writeLayout(t *testing.T, image v1.Image) layout.Path {
	dir := must(layout.Write(t.TempDir(), empty.Index))
	check(dir.AppendImage(image))
	return dir
}

func loadLayers(t *testing.T, cacheDir string, layers ...layer) (Image, error) {
	return Load(t.Context(), "oci:"+string(writeLayout(t, imageOf(layers...))), cacheDir, nil)
}

func mustLoad(t *testing.T, ref, cacheDir string) Image {
	t.Helper()
	image, err := Load(t.Context(), ref, cacheDir, nil)
	if err != nil {
		t.Fatal(err)
	}
	return image
}

// contents maps each name under root to its text, to "/" for a folder or to "-> TARGET" for a link.
func contents(root string) map[string]string {
	found := map[string]string{}
	check(fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
		case entry.IsDir():
			found[name] = "/"
		case entry.Type() == fs.ModeSymlink:
			found[name] = "-> " + must(os.Readlink(filepath.Join(root, name)))
		case entry.Type().IsRegular():
			found[name] = string(must(os.ReadFile(filepath.Join(root, name))))
		default:
			found[name] = entry.Type().String()
		}
		return err
	}))
	return found
}

func wantContents(t *testing.T, root string, want map[string]string) {
	t.Helper()
	if got := contents(root); !maps.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// wantRefusal checks that a load fails with these words, and leaves an empty cache empty.
func wantRefusal(t *testing.T, ref string, words ...string) {
	t.Helper()
	cacheDir := t.TempDir()
	_, err := Load(t.Context(), ref, cacheDir, nil)
	for _, word := range append(words, ref) {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("want an error with %q, got %v", word, err)
		}
	}
	wantContents(t, cacheDir, nil)
}
