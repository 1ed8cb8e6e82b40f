//go:build linux

package image

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// source is an image whose description has been checked, and whose layers have not been read.
type source struct {
	digest v1.Hash
	config v1.Config
	layers []blob
}

// blob is a layer's tar file, which may be compressed.
type blob struct {
	digest v1.Hash
	// size is 0 if it is not known.
	size int64
	open func() (io.ReadCloser, error)
}

func openLayout(dir string) (source, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return source{}, fmt.Errorf("not an OCI layout: %w", err)
	}
	return fromIndex(index)
}

func openArchive(path string) (source, error) {
	image, err := tarball.Image(func() (io.ReadCloser, error) { return openDecompressed(path) }, nil)
	if errors.Is(err, os.ErrNotExist) {
		return source{}, err
	} else if err != nil {
		return source{}, fmt.Errorf("%w: make the archive with `docker save`, of one image", err)
	}
	config, digest, err := readConfig(image)
	if err != nil {
		return source{}, err
	}
	listed, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return openDecompressed(path) })
	if err != nil {
		return source{}, err
	}
	if got, want := len(listed[0].Layers), len(config.RootFS.DiffIDs); got != want {
		return source{}, fmt.Errorf("the archive lists %d layers, and its configuration %d: save the image again", got, want)
	}
	layers, err := image.Layers()
	if err != nil {
		return source{}, err
	}
	from := source{digest: digest, config: config.Config}
	for i, layer := range layers {
		from.layers = append(from.layers, blob{digest: config.RootFS.DiffIDs[i], open: layer.Uncompressed})
	}
	return from, nil
}

// fromIndex picks the image for this machine.
func fromIndex(index v1.ImageIndex) (source, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return source{}, fmt.Errorf("reading the index: %w", err)
	}
	chosen, err := choose(manifest.Manifests)
	if err != nil {
		return source{}, err
	}
	if chosen.MediaType.IsIndex() {
		inner, err := index.ImageIndex(chosen.Digest)
		if err != nil {
			return source{}, err
		}
		if _, err := checkedManifest(inner, chosen.Digest); err != nil {
			return source{}, err
		}
		return fromIndex(inner)
	}
	image, err := index.Image(chosen.Digest)
	if err != nil {
		return source{}, err
	}
	return fromImage(image, chosen.Digest)
}

func choose(entries []v1.Descriptor) (v1.Descriptor, error) {
	var fitting []v1.Descriptor
	var others, names []string
	for _, entry := range entries {
		switch {
		case !entry.MediaType.IsImage() && !entry.MediaType.IsIndex():
		case entry.Platform != nil && !entry.Platform.Satisfies(platform):
			others = append(others, entry.Platform.String())
		case !slices.ContainsFunc(fitting, func(d v1.Descriptor) bool { return d.Digest == entry.Digest }):
			fitting = append(fitting, entry)
			if name := entry.Annotations["org.opencontainers.image.ref.name"]; name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	if len(fitting) == 0 {
		return v1.Descriptor{}, fmt.Errorf("it has no image for %s, only for [%s]", platform, strings.Join(others, ", "))
	}
	if len(names) > 1 {
		return v1.Descriptor{}, fmt.Errorf("it holds several images (%s): copy one to a folder of its own with `skopeo copy`",
			strings.Join(names, ", "))
	}
	// The lowest variant (none, then v2, v3) runs on every processor.
	return slices.MinFunc(fitting, func(a, b v1.Descriptor) int { return strings.Compare(variant(a), variant(b)) }), nil
}

func variant(entry v1.Descriptor) string {
	if entry.Platform == nil {
		return ""
	}
	return entry.Platform.Variant
}

// fromImage follows the chain of digests from the manifest down, since the library checks none in a layout.
func fromImage(image v1.Image, digest v1.Hash) (source, error) {
	raw, err := checkedManifest(image, digest)
	if err != nil {
		return source{}, err
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(raw))
	if err != nil {
		return source{}, fmt.Errorf("reading the manifest: %w", err)
	}
	config, configDigest, err := readConfig(image)
	if err != nil {
		return source{}, err
	}
	if configDigest != manifest.Config.Digest {
		return source{}, wrongDigest("the configuration", configDigest, manifest.Config.Digest)
	}
	from := source{digest: digest, config: config.Config}
	for _, entry := range manifest.Layers {
		layer, err := image.LayerByDigest(entry.Digest)
		if err != nil {
			return source{}, err
		}
		from.layers = append(from.layers, blob{digest: entry.Digest, size: entry.Size, open: layer.Compressed})
	}
	return from, nil
}

func checkedManifest(of interface{ RawManifest() ([]byte, error) }, want v1.Hash) ([]byte, error) {
	raw, err := of.RawManifest()
	if err != nil {
		return nil, fmt.Errorf("reading the manifest: %w", err)
	}
	if got := digestOf(raw); got != want {
		return nil, wrongDigest("the manifest", got, want)
	}
	return raw, nil
}

func readConfig(image v1.Image) (*v1.ConfigFile, v1.Hash, error) {
	raw, err := image.RawConfigFile()
	if err != nil {
		return nil, v1.Hash{}, fmt.Errorf("reading the configuration: %w", err)
	}
	config, err := v1.ParseConfigFile(bytes.NewReader(raw))
	if err != nil {
		return nil, v1.Hash{}, fmt.Errorf("reading the configuration: %w", err)
	}
	if built := config.Platform(); built != nil && !built.Satisfies(platform) {
		return nil, v1.Hash{}, fmt.Errorf("it is built for %s, and this machine is %s", built, platform)
	}
	return config, digestOf(raw), nil
}

func digestOf(data []byte) v1.Hash {
	digest, _, _ := v1.SHA256(bytes.NewReader(data)) // Reading from memory cannot fail.
	return digest
}

func wrongDigest(what string, got, want v1.Hash) error {
	return fmt.Errorf("%s has the wrong digest, %s in place of %s: the image is damaged, so push or save it again",
		what, got, want)
}
