package search

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lfbatch/lfbatch/internal/stats"
)

// world is a synthetic tree and a driver for it. A node's Value is its path, one letter to a level.
type world struct {
	t      *testing.T
	config Config
	score  func(path string) float64
	// offer gives the children of a node's next expansion, when it has had this many.
	offer   func(path string, had int) int
	repeats int
	// slots things are in flight at once, and end in an order that seed decides.
	slots int
	seed  uint64

	search   *Search
	alive    map[string]bool
	children map[string]int
	ran      []string
	mostLive int
	busiest  int
}

func fanout(n int) func(string, int) int {
	return func(_ string, had int) int { return max(0, n-had) }
}

func keep(n int) func(int) int { return func(int) int { return n } }

func pathOf(n *Node) string { return n.Value.(string) }

// run returns the final choice. It checks that each snapshot is freed once, and never before its last use.
func (w *world) run(roots ...string) (final []string) {
	w.t.Helper()
	w.alive, w.children = map[string]bool{}, map[string]int{}
	w.config.Release = func(n *Node) {
		if !w.alive[pathOf(n)] {
			w.t.Fatalf("%q was released twice", pathOf(n))
		}
		delete(w.alive, pathOf(n))
	}
	w.config.Choose = func([]*Node) {}
	var nodes []*Node
	for _, root := range roots {
		nodes, w.alive[root] = append(nodes, &Node{Value: root}), true
	}
	w.search = New(w.config, nodes)
	w.drive()
	for _, n := range w.search.Finish() {
		final = append(final, pathOf(n))
		w.config.Release(n)
	}
	if len(w.alive) > 0 {
		w.t.Fatalf("never released: %v", w.alive)
	}
	return final
}

func (w *world) drive() {
	random := rand.New(rand.NewPCG(w.seed, 0))
	var queued, flying []func()
	for {
		for len(flying) < max(1, w.slots) {
			if len(queued) > 0 {
				flying, queued = append(flying, queued[0]), queued[1:]
			} else if parent := w.search.Next(); parent != nil {
				flying = append(flying, func() { queued = append(queued, w.expand(parent)...) })
			} else {
				break
			}
		}
		if len(flying) == 0 {
			return
		}
		w.busiest = max(w.busiest, len(flying))
		i := random.IntN(len(flying))
		flying[i]()
		flying = slices.Delete(flying, i, i+1)
		w.mostLive = max(w.mostLive, len(w.alive))
	}
}

func (w *world) expand(parent *Node) (children []func()) {
	path := pathOf(parent)
	if !w.alive[path] {
		w.t.Fatalf("%q was expanded after its release", path)
	}
	for range w.search.Expanded(parent, w.offer(path, w.children[path]), max(1, w.repeats)) {
		index := w.children[path]
		w.children[path]++
		children = append(children, func() { w.finish(parent, index, path+string(rune('a'+index))) })
	}
	return children
}

func (w *world) finish(parent *Node, index int, path string) {
	child := &Node{Parent: parent, Index: index, Score: math.NaN(), Value: path}
	if !w.search.Moot() {
		child.Score = w.score(path)
		w.ran = append(w.ran, path)
	}
	wanted := w.search.Wants(child)
	w.alive[path] = true
	w.search.Report(child)
	if w.alive[path] && !wanted {
		w.t.Fatalf("%q is held, though it was not wanted and so has no snapshot", path)
	}
}

func noise(seed uint64, path string) float64 {
	hash := fnv.New64a()
	fmt.Fprint(hash, path)
	return rand.New(rand.NewPCG(seed, hash.Sum64())).Float64()
}

// trap's first step "a" looks best and leads nowhere. The best node, "cbcb", is behind the worst-looking one.
func trap(seed uint64) func(string) float64 {
	return func(path string) float64 {
		jitter := noise(seed, path) / 2
		switch {
		case path == "a":
			return 10
		case len(path) == 1:
			return 4 + jitter
		case strings.HasPrefix("cbcb", path):
			return float64(25 * len(path))
		}
		return 2 + jitter
	}
}

func TestBestFirstAndMCTSPassAMisleadingStepThatTrapsABeamOfOne(t *testing.T) {
	for seed := range uint64(50) {
		for kind, want := range map[Kind]string{Beam: "a", BestFirst: "cbcb", MCTS: "cbcb"} {
			w := world{t: t, score: trap(seed), offer: fanout(3), seed: seed, slots: 1 + int(seed%3)}
			// The whole tree has 120 nodes.
			w.config = Config{Kind: kind, Maximize: true, Keep: keep(1), Depth: 4, MaxNodes: 60, Planned: true}
			if got := w.run(""); !slices.Equal(got, []string{want}) {
				t.Errorf("seed %d, kind %d: chose %v after %v, want %s", seed, kind, got, w.ran, want)
			}
		}
	}
}

func TestEveryStrategyKeepsItsBudgetAndChoosesTheBestThatItSaw(t *testing.T) {
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 1))
		w := world{t: t, seed: seed, slots: 1 + random.IntN(6)}
		w.score = func(path string) float64 {
			if score := noise(seed, path); score > 0.15 {
				return math.Round(score*20) - 30
			}
			return math.NaN()
		}
		w.offer = func(path string, had int) int { return int(4 * noise(seed+uint64(had)+1, path)) }
		w.config = Config{
			Kind: Beam + Kind(seed%3), Maximize: seed%2 == 0, Keep: keep(1 + random.IntN(3)),
			Depth: 1 + random.IntN(6), MaxNodes: 1 + random.IntN(25), Reexpand: random.IntN(2) == 0,
		}
		got := w.run("")
		scored := slices.DeleteFunc(slices.Clone(w.ran), func(path string) bool { return math.IsNaN(w.score(path)) })
		slices.SortFunc(scored, func(a, b string) int {
			if gain := w.search.reward(w.score(b)) - w.search.reward(w.score(a)); gain != 0 {
				return int(gain)
			}
			return strings.Compare(fmt.Sprint(len(a), a), fmt.Sprint(len(b), b))
		})
		if want := scored[:min(1, len(scored))]; !slices.Equal(got, want) {
			t.Errorf("seed %d: chose %v, want %v", seed, got, want)
		}
		if len(w.ran) > w.config.MaxNodes {
			t.Errorf("seed %d: ran %d nodes of a budget of %d", seed, len(w.ran), w.config.MaxNodes)
		}
		for _, path := range w.ran {
			if parent := path[:len(path)-1]; len(path) > w.config.Depth || parent != "" && math.IsNaN(w.score(parent)) {
				t.Errorf("seed %d: ran %q, which is too deep or under a node with no score", seed, path)
			}
		}
	}
}

func TestAGoalStopsTheSearch(t *testing.T) {
	for _, kind := range []Kind{Beam, BestFirst, MCTS} {
		w := world{t: t, score: func(path string) float64 { return 10 - float64(len(path)) }, offer: fanout(2)}
		w.config = Config{Kind: kind, Keep: keep(1), Depth: 9, Goal: new(7.0), Planned: true}
		got := w.run("")
		if len(got) != 1 || len(got[0]) != 3 || got[0] != w.ran[len(w.ran)-1] {
			t.Errorf("kind %d: chose %v after %v, want the first node of level 3, and no more", kind, got, w.ran)
		}
	}
}

func TestOneProposalAtATimeStillFillsEverySlotAndTheBudget(t *testing.T) {
	for _, kind := range []Kind{BestFirst, MCTS} {
		w := world{t: t, score: func(path string) float64 { return noise(1, path) }, slots: 4}
		w.offer = func(string, int) int { return 1 }
		w.config = Config{Kind: kind, Depth: 3, MaxNodes: 40, Reexpand: true}
		w.run("")
		if len(w.ran) != 40 || w.busiest != 4 || w.children[""] < 2 {
			t.Errorf("kind %d: %d nodes, %d at once, %d under the root", kind, len(w.ran), w.busiest, w.children[""])
		}
	}
}

func TestMCTSDoesNotCountAMissingScoreAsZero(t *testing.T) {
	// All scores are below zero, so zeros would draw the search to "a", most of whose children fail.
	w := world{t: t, offer: fanout(4), score: func(path string) float64 {
		switch {
		case path[0] == 'b':
			return -10
		case path[len(path)-1] == 'a':
			return -20
		}
		return math.NaN()
	}}
	w.config = Config{Kind: MCTS, Maximize: true, Depth: 50, MaxNodes: 200, Planned: true}
	w.run("")
	if under := len(slices.DeleteFunc(w.ran, func(path string) bool { return path[0] != 'b' })); under < 170 {
		t.Errorf("%d of 200 nodes are under the better step", under)
	}
}

func TestSelectionIsTheSameInAnyOrderOfFinishing(t *testing.T) {
	scores := map[string]float64{"xa": 5, "xb": 1, "xc": math.NaN(), "xd": 3, "ya": 3, "yb": 0, "yc": 9, "yd": math.Inf(-1)}
	for name, test := range map[string]struct {
		config Config
		want   []string
	}{
		"lowest":                {Config{Keep: keep(1)}, []string{"yd"}},
		"ties go to plan order": {Config{Keep: keep(3), Maximize: true}, []string{"yc", "xa", "xd"}},
		"half":                  {Config{Keep: func(n int) int { return (n + 1) / 2 }}, []string{"yd", "yb", "xb", "xd"}},
		"never a missing score": {Config{Keep: keep(9), Maximize: true}, []string{"yc", "xa", "xd", "ya", "xb", "yb", "yd"}},
		"median of pairs":       {Config{Keep: keep(3), Maximize: true, Stat: stats.Median}, []string{"xa", "xd", "ya"}},
	} {
		for seed := range uint64(30) {
			w := world{t: t, config: test.config, offer: fanout(4), repeats: 2, slots: 8, seed: seed}
			w.config.Depth, w.score = 1, func(path string) float64 { return scores[path] }
			if got := w.run("x", "y"); !slices.Equal(got, test.want) {
				t.Errorf("%s, seed %d: chose %v, want %v", name, seed, got, test.want)
			}
		}
	}
}

func TestLevelsEndAtTheLastLevelReached(t *testing.T) {
	w := world{t: t, score: func(path string) float64 { return float64(len(path)) - float64(path[len(path)-1])/1000 }}
	w.offer = func(path string, _ int) int { return 2 * min(1, 2-len(path)) }
	w.config = Config{Kind: Levels, Keep: keep(2), Depth: 5}
	if got := w.run(""); !slices.Equal(got, []string{"ab", "bb"}) {
		t.Errorf("chose %v", got)
	}
}

func TestARaceGoesToTheFirstSuccessOfEachLevel(t *testing.T) {
	w := world{t: t, offer: fanout(5), score: func(path string) float64 {
		if path[len(path)-1] < 'c' {
			return math.NaN()
		}
		return 0
	}}
	w.config = Config{Kind: Race, Depth: 2}
	if got := w.run(""); !slices.Equal(got, []string{"cc"}) || len(w.ran) != 6 {
		t.Errorf("chose %v after %v", got, w.ran)
	}
}

func TestFewSnapshotsAreHeld(t *testing.T) {
	for name, test := range map[string]struct {
		config       Config
		fanout, most int
	}{
		"a wide level":          {Config{Kind: Levels, Keep: keep(2), Depth: 1}, 5000, 2},
		"a deep beam":           {Config{Kind: Beam, Keep: keep(3), Depth: 200}, 4, 6},
		"a budget out of reach": {Config{Kind: BestFirst, Depth: 200, MaxNodes: 2000, Planned: true}, 20, 101},
	} {
		w := world{t: t, config: test.config, offer: fanout(test.fanout), score: func(path string) float64 { return noise(2, path) }}
		if w.run(""); w.mostLive > test.most {
			t.Errorf("%s: %d snapshots at once, want at most %d", name, w.mostLive, test.most)
		}
	}
}
