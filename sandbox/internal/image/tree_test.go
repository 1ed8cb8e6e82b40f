//go:build linux

package image

import (
	"archive/tar"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestFlattening(t *testing.T) {
	type names = map[string]string
	device := func(name string, major int64) entry {
		return entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: name, Devmajor: major}}
	}
	for name, test := range map[string]struct {
		layers []layer
		want   names
	}{
		"no layers": {nil, nil},
		"spellings": {
			[]layer{{folder("./"), file("./a/b", "1"), file("/c", "2"), file("a/../d", "3")}},
			names{"a": "/", "a/b": "1", "c": "2", "d": "3"},
		},
		"whiteouts": {
			[]layer{{file("a", "1"), file("b", "2"), file("d/e/f", "3")}, {file(".wh.a", ""), file(".wh.d", ""), file("x/.wh.y", "")}},
			names{"b": "2"},
		},
		"a whiteout spares its own layer": {
			[]layer{{file("d/old", "1")}, {file("a", "2"), file(".wh.a", ""), file("d/new", "3"), file(".wh.d", "")}},
			names{"a": "2", "d": "/", "d/new": "3"},
		},
		"opaque folder, marked late": {
			[]layer{
				{file("d/old", "1"), file("d/sub/old", "2"), file("kept", "3")},
				{file("d/sub/new", "4"), file("d/.wh..wh..opq", ""), file("d/late", "5")},
			},
			names{"d": "/", "d/sub": "/", "d/sub/new": "4", "d/late": "5", "kept": "3"},
		},
		"opaque root": {[]layer{{file("a", "1")}, {file(".wh..wh..opq", ""), file("b", "2")}}, names{"b": "2"}},
		"changes of type": {
			[]layer{
				{file("a/x", "1"), file("b", "2"), file("real", "3"), symlink("c", "real"), folder("e"), symlink("d", "e")},
				{file("a", "4"), folder("b"), file("c", "5"), folder("d"), file("d/y", "6")},
			},
			names{"a": "4", "b": "/", "real": "3", "c": "5", "d": "/", "d/y": "6", "e": "/"},
		},
		"whiteouts under a folder that became a link": {
			[]layer{{file("bin/sh", "1"), file("usr/bin/sh", "2")}, {symlink("bin", "usr/bin"), file("bin/.wh.sh", "")}},
			names{"bin": "-> usr/bin", "usr": "/", "usr/bin": "/", "usr/bin/sh": "2"},
		},
		"links lead inside the image": {
			[]layer{
				{folder("run"), symlink("var/run", "/run"), symlink("var/up", "../var/run/")},
				{file("var/run/a", "1"), file("var/up/new/b", "2")},
			},
			names{"run": "/", "run/a": "1", "run/new": "/", "run/new/b": "2", "var": "/", "var/run": "-> /run", "var/up": "-> ../var/run/"},
		},
		"hard links keep what they linked to": {
			[]layer{{file("a", "1"), hardLink("b", "a"), hardLink("a", "a")}, {hardLink("c", "./b"), file("a", "2"), file(".wh.b", "")}},
			names{"a": "2", "c": "1"},
		},
		"devices are left out": {
			[]layer{{file("gone", "1")}, {
				device("gone", 0), device("null", 1), hardLink("also", "null"),
				{Header: tar.Header{Typeflag: tar.TypeFifo, Name: "fifo"}},
			}},
			names{"fifo": fs.ModeNamedPipe.String()},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantContents(t, must(loadLayers(t, t.TempDir(), test.layers...)).Root, test.want)
		})
	}
}

func TestMetadata(t *testing.T) {
	t.Parallel()
	// Revision 2, effective, with CAP_NET_RAW permitted.
	capability := "\x01\x00\x00\x02\x00\x20" + strings.Repeat("\x00", 14)
	when := time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC)
	with := func(e entry, mode int64, attributes map[string]string) entry {
		e.Uid, e.Gid, e.Mode, e.ModTime, e.PAXRecords = 1234, 5678, mode, when, map[string]string{}
		for key, value := range attributes {
			e.PAXRecords["SCHILY.xattr."+key] = value
		}
		return e
	}
	root := must(loadLayers(t, t.TempDir(),
		layer{with(folder("d"), 0o700, map[string]string{"user.stale": "x"})},
		layer{
			with(folder("d"), 0o3750, map[string]string{"user.note": "folder", "trusted.overlay.opaque": "y"}),
			with(file("d/ping", "x"), 0o4711, map[string]string{
				"security.capability": capability, "user.note": "file", "trusted.overlay.redirect": "/x", "com.apple.quarantine": "1",
			}),
			with(symlink("d/link", "ping"), 0o777, nil),
		},
		layer{hardLink("d/again", "d/ping"), file("implied/x", "")},
	)).Root

	for name, want := range map[string]struct {
		mode       uint32
		links      uint64
		attributes map[string]string
	}{
		"d":      {0o3750, 0, map[string]string{"user.note": "folder", "user.stale": "", "trusted.overlay.opaque": ""}},
		"d/ping": {0o4711, 2, map[string]string{"user.note": "file", "security.capability": capability, "trusted.overlay.redirect": ""}},
		"d/link": {0o777, 1, nil},
	} {
		info := must(os.Lstat(filepath.Join(root, name)))
		stat := info.Sys().(*syscall.Stat_t)
		if stat.Uid != 1234 || stat.Gid != 5678 || stat.Mode&0o7777 != want.mode || !info.ModTime().Equal(when) {
			t.Errorf("%s: owner %d:%d, mode %o, time %v", name, stat.Uid, stat.Gid, stat.Mode, info.ModTime())
		}
		if links := uint64(stat.Nlink); !info.IsDir() && links != want.links { //nolint:unconvert // 32 bits on arm64
			t.Errorf("%s has %d links", name, links)
		}
		for attribute, value := range want.attributes {
			buffer := make([]byte, 64)
			n, _ := unix.Lgetxattr(filepath.Join(root, name), attribute, buffer)
			if got := string(buffer[:max(n, 0)]); got != value {
				t.Errorf("%s: %s is %q, want %q", name, attribute, got, value)
			}
		}
	}
	for name, want := range map[string]fs.FileMode{".": 0o755, "implied": 0o755, "..": 0o700} {
		if got := must(os.Stat(filepath.Join(root, name))).Mode().Perm(); got != want {
			t.Errorf("%s has mode %o, want %o", name, got, want)
		}
	}
}

// decoy makes a folder that no image may touch, and checks that when the test ends.
func decoy(t *testing.T) string {
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "decoy"), []byte("mine"), 0o600))
	describe := func() (stats [2]syscall.Stat_t) {
		for i, name := range []string{dir, filepath.Join(dir, "decoy")} {
			check(syscall.Lstat(name, &stats[i]))
			stats[i].Atim = syscall.Timespec{}
		}
		return stats
	}
	before := describe()
	t.Cleanup(func() {
		wantContents(t, dir, map[string]string{"decoy": "mine"})
		if describe() != before {
			t.Error("the decoy's metadata changed")
		}
	})
	return dir
}

func TestEscapesAreRefused(t *testing.T) {
	outside := decoy(t)
	climb := strings.Repeat("../", 20) + outside[1:]
	for name, test := range map[string]struct {
		layer layer
		words string
	}{
		"name":                     {layer{file(climb+"/decoy", "x")}, "outside the image's root"},
		"whiteout":                 {layer{file(climb+"/.wh.decoy", "")}, "outside the image's root"},
		"relative link":            {layer{symlink("l", climb), file("l/decoy", "x")}, "outside the image's root"},
		"absolute link":            {layer{symlink("l", outside), file("l/decoy", "x")}, "outside the image's root"},
		"hard link":                {layer{hardLink("h", climb+"/decoy")}, "outside the image's root"},
		"hard link through a link": {layer{symlink("l", outside), hardLink("h", "l/decoy")}, "outside the image's root"},
		"absolute hard link":       {layer{hardLink("h", outside+"/decoy")}, "no such file"},
		"whiteout of the parent":   {layer{file(".wh...", "")}, "must name an entry"},
		"root as a link":           {layer{symlink(".", outside)}, "must be a folder"},
		"loop":                     {layer{symlink("a", "b"), symlink("b", "a"), file("a/x", "")}, "loop of links"},
		"file as a parent":         {layer{file("a", ""), file("a/x", "")}, "not a folder"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			last := test.layer[len(test.layer)-1].Name
			wantRefusal(t, "oci:"+string(writeLayout(t, imageOf(test.layer))), "layer 1", last, test.words)
		})
	}
}

func TestRandomLayersStayInside(t *testing.T) {
	t.Parallel()
	outside, work := decoy(t), t.TempDir()
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	name := func() string {
		return path.Join(pick("", "", "a", "b", "a/b"), pick("a", "b", "decoy", ".wh.a", ".wh.decoy", opaqueMarker))
	}
	target := func() string {
		return pick(outside, outside+"/decoy", "../../"+filepath.Base(outside), "/", "/a", name())
	}
	for range 300 {
		root := must(newTree(filepath.Join(work, "root")))
		for range 4 {
			root.written = map[string]bool{}
			for range 6 {
				e := []entry{file(name(), "x"), folder(name()), symlink(name(), target()), hardLink(name(), name())}[random.IntN(4)]
				// A refusal is as good as a success here: the decoy is what is checked.
				_ = root.add(&e.Header, strings.NewReader(e.content))
			}
		}
		check(root.finish())
		check(os.RemoveAll(root.dir))
	}
	wantContents(t, work, nil)
}
