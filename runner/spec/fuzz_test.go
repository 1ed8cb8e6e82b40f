package spec

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// checkAnyInput holds for every file: it is refused with places and remedies, or it plans nodes that can be filled
// in and it reads back the same once written out.
func checkAnyInput(t *testing.T, data []byte) (accepted bool) {
	t.Helper()
	job, err := Parse("testdata/job.yaml", data, nil)
	if err != nil {
		problems, _ := errors.AsType[Problems](err)
		for _, p := range problems {
			if p.Line < 1 || p.Column < 1 || p.Cause == "" || p.Remedy == "" {
				t.Fatalf("incomplete problem %#v for %q", p, data)
			}
		}
		equal(t, strings.Count(err.Error(), "\n")+1, len(problems))
		return false
	}
	written := must(job.root.YAML())
	if again, err := Parse(job.Path, written, nil); err != nil || again.Hash != job.Hash {
		t.Fatalf("%q was written as %q, which reads differently: %v", data, written, err)
	}
	seen := map[string]bool{}
	for n := range job.Certain() {
		if seen[n.Path] {
			t.Fatalf("two nodes are named %s in %q", n.Path, data)
		}
		if seen[n.Path] = true; len(seen) > 50 {
			break
		}
		if n.Path == "root" {
			must(n.Tree())
			must(n.Work())
		}
	}
	return true
}

func samples() (all [][]byte) {
	for _, path := range append(shippedJobs(), "testdata/everything.yaml") {
		all = append(all, must(os.ReadFile(path)))
	}
	return all
}

func FuzzParse(f *testing.F) {
	for _, sample := range samples() {
		f.Add(sample)
	}
	f.Add([]byte(header + "vars: {v: a}\nwarmup:\n- run: |\n    cat <<'E' `a \"${{ v }}\"` ${x#${{ v }}}\n    $(${{ v }})\n    E\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		checkAnyInput(t, data)
	})
}

func TestDamagedJobsAreRefusedOrPlanned(t *testing.T) {
	junk := []string{"", "\n", "\t", " ", ": ", "- ", "[", "]", "{", "}", "'", `"`, "${{", "${{ id }}", "*env", "&a ", "!", "<<: ", "0", "-1", "\xff", "null", "#"}
	random := rand.New(rand.NewPCG(3, 4))
	all, accepted := samples(), 0
	for range 3000 {
		text := string(all[random.IntN(len(all))])
		for range 1 + random.IntN(3) {
			start := random.IntN(len(text))
			text = text[:start] + junk[random.IntN(len(junk))] + text[min(start+random.IntN(8), len(text)):]
		}
		if checkAnyInput(t, []byte(text)) {
			accepted++
		}
	}
	if accepted == 0 {
		t.Error("no damaged job was valid, so planning went untested")
	}
}

// randomGroups returns groups with no selection, under which the planned count can be checked by listing the nodes.
func randomGroups(random *rand.Rand, names *int, nesting int) string {
	var groups []string
	for range random.IntN(3 - nesting/2*2) {
		*names++
		group := fmt.Sprintf("name: g%d, depth: %d, count: ", *names, 1+random.IntN(2))
		group += []string{"1", "2", "'${{ n }}'"}[random.IntN(3)]
		group += []string{"", ", matrix: {n: [1, 2]}", ", matrix: {a: [1, 2], b: [1, 2]}, exclude: [{a: '${{ n }}', b: 1}]"}[random.IntN(3)]
		groups = append(groups, "{"+group+", forks: "+randomGroups(random, names, nesting+1)+"}")
	}
	return "[" + strings.Join(groups, ", ") + "]"
}

func TestAnExactCountIsTheNumberOfNodes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	exactJobs := 0
	for range 150 {
		text := header + "matrix: {n: [1, 2]}\nforks: " + randomGroups(random, new(int), 0)
		job := mustParse(t, text)
		planned, exact := job.Planned()
		if !exact {
			continue
		}
		exactJobs++
		for range job.Certain() {
			planned--
		}
		if planned != 0 {
			t.Errorf("the count is off by %d in %s", planned, text)
		}
	}
	if exactJobs < 50 {
		t.Errorf("only %d jobs had an exact count", exactJobs)
	}
}

func TestEncodingsAndLineEndsChangeNothing(t *testing.T) {
	const text = header + "description: |\n  café 日本 🙂\n  second line\n"
	want := mustParse(t, text)
	for _, e := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	} {
		for _, end := range []string{"\n", "\r\n", "\r"} {
			job := mustParse(t, must(e.NewEncoder().String(strings.ReplaceAll(text, "\n", end))))
			equal(t, []string{job.Hash, string(job.Source)}, []string{want.Hash, text})
		}
	}
}
