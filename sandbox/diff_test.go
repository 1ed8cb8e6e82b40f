//go:build linux

package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// treeListing shows all that git can carry of the working folder.
const treeListing = `find . -name .git -prune -o -type l -printf '%p -> %l\n' -o -type f -printf '%p ' -perm -100 -printf 'x\n' -o -type f -printf '\n' | sort
find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r md5sum | md5sum`

func onHost(t *testing.T, dir, script string, stdin []byte) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "sh", "-ec", script)
	command.Dir, command.Stdin = dir, bytes.NewReader(stdin)
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CEILING_DIRECTORIES=" + dir + "/.."}
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s\n%.4000s", script, err, output, stdin)
	}
	return strings.TrimSpace(string(output))
}

func (b *box) save() string {
	b.t.Helper()
	s, _ := b.snapshot(true)
	return save(b.t, s)
}

func TestDiffListsChangesAndItsPatchApplies(t *testing.T) {
	t.Parallel()
	const before = `seq 100 > text; printf 'a\nb' > bare; printf 'a\r\n' > dos; printf '\0old' > binary; cp binary binary-gone; : > empty-gone
		echo 1 > gone; echo 1 > mode; echo 1 > touched; echo 1 > owner; ln -s text link; echo 1 > to-link; ln -s text from-link
		mkdir -p moved/in to-file remade .git; echo 1 | tee moved/in/f to-file/f remade/same remade/lost to-folder .git/HEAD; mkdir escape; echo 1 > escape/passwd`
	const after = `sed -i 's/^5$/five/; /^50$/d; $ a end' text; printf 'a\nc' > bare; printf 'b\r\n' >> dos; head -c 5000 /dev/urandom > binary
		rm binary-gone empty-gone gone; chmod +x mode; touch touched; chown 5 owner; ln -sf bare link; ln -sf text to-link; rm from-link; echo 2 > from-link
		mv moved there; rm -r to-file remade to-folder; echo 2 > to-file; mkdir remade to-folder; echo 1 | tee remade/same to-folder/f; echo 2 > .git/HEAD
		rm -r escape; ln -s /etc escape; : > empty; seq 1500000 > long; mkfifo fifo; echo 1 > "$(printf 'odd "\377\nname')"; echo 1 > /outside`
	dir := t.TempDir()
	onHost(t, dir, before, nil)
	b := start(t, newEngine(t), Base{Workdir: "/app"})
	b.sh(before + "; ln -s /app /alias")
	old := b.save()
	b, _ = b.advance(false)
	b.sh(after)
	var patch bytes.Buffer
	comparison := Comparison{Old: old, New: b.save(), Path: "/alias", Patch: &patch}
	list, err := b.engine.Diff(deadline(t), comparison)
	check(t, err)
	var got []string
	for _, change := range list {
		got = append(got, change.Kind[:1]+":"+strings.TrimPrefix(change.Path, "/app/"))
	}
	equal(t, "the changes", strings.Join(got, " "), "m:.git/HEAD m:bare m:binary d:binary-gone m:dos a:empty d:empty-gone m:escape d:escape/passwd "+
		"a:fifo m:from-link d:gone m:link a:long m:mode d:moved d:moved/in d:moved/in/f a:odd \"\xff\nname m:owner d:remade/lost m:text "+
		"a:there a:there/in a:there/in/f m:to-file d:to-file/f m:to-folder a:to-folder/f m:to-link")
	onHost(t, dir, "git apply", patch.Bytes())
	equal(t, "the patched tree", onHost(t, dir, treeListing, nil), b.sh(treeListing))

	patch.Reset()
	comparison.Path = "bare"
	_, err = b.engine.Diff(deadline(t), comparison)
	check(t, err)
	equal(t, "starts with the one file", strings.HasPrefix(patch.String(), "diff --git a/bare b/bare\n"), true)
	comparison.Path = "../../../" + dir
	_, err = b.engine.Diff(deadline(t), comparison)
	equal(t, "a path of the host is missing", errors.Is(err, ErrNoPath), true)
}

func TestPatchesBetweenRandomTreesApply(t *testing.T) {
	t.Parallel()
	r, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	b := start(t, newEngine(t), Base{Workdir: "/tree"})
	old := b.save()
	for round := range 4 {
		// Enough generations that the stack is squashed on the way.
		for range 4 {
			script := "exec 2>/dev/null; mkdir -p a/b; date > /generation"
			for range 12 {
				script += "; " + fileStep(r)
			}
			b.sh(script)
			b, _ = b.advance(false)
		}
		var patch bytes.Buffer
		comparison := Comparison{Old: old, New: b.save(), Path: ".", Patch: &patch}
		_, err := b.engine.Diff(deadline(t), comparison)
		check(t, err)
		onHost(t, dir, "git apply", patch.Bytes())
		equal(t, fmt.Sprint("the tree after round ", round), onHost(t, dir, treeListing, nil), b.sh(treeListing))
		old = comparison.New
	}
}
