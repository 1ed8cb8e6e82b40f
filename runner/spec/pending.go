package spec

import (
	"errors"
	"iter"
)

var errPending = errors.New("reading job files is not built yet")

// Problem is one mistake in a job, or one warning. Its String is "FILE:LINE:COLUMN: cause; remedy".
type Problem struct {
	File          string
	Line, Column  int
	Cause, Remedy string
}

func (p Problem) String() string { return p.Cause }

// Problems is the error for an invalid job: every mistake, in the file's order, one to a line.
type Problems []Problem

func (p Problems) Error() string { return errPending.Error() }

// Job is a checked job file.
type Job struct {
	Name, Description string
	// Path is the file as it was named. Dir is its folder, absolute: where `host` steps run.
	Path, Dir string
	// Source is the job as run, in UTF-8: the file's text, with any overrides written into its vars.
	Source []byte
	// Hash identifies the job as run, whatever its comments and layout.
	Hash   string
	Trials int
	Plots  []Plot
	Checks []Check
	// Warnings are for the user to see; they stop nothing.
	Warnings []Problem
}

// Load reads and checks a job file. Each override is KEY=VALUE, as given to --set. Any error is Problems.
func Load(path string, overrides []string) (*Job, error) { return nil, errPending }

// Parse is Load for a file that has been read. The path names it in messages and anchors its host paths.
func Parse(path string, data []byte, overrides []string) (*Job, error) { return nil, errPending }

// Roots yields the root of each tree in the order of running: every combination of trial 0, then of trial 1.
// Their names are unique in the run: root, or root-0, root-1, ...
func (j *Job) Roots() iter.Seq[*Node] { return nil }

// Planned is the number of nodes that the job plans. If it is not exact, the rest is decided during the run.
func (j *Job) Planned() (nodes int, exact bool) { return 0, false }

// Group is a group in `forks`, before any value is filled in.
type Group struct{ Name string }

// Groups returns the groups under each chosen child.
func (g *Group) Groups() []*Group { return nil }

// Node is a place in the tree.
type Node struct {
	Path string
	// Parent and Group are nil for a root.
	Parent *Node
	Group  *Group
	// Index is the number that ends the node's name. Depth is 0 for a root. Trial counts from 0.
	Index, Depth, Trial int
	// Combination is shared by the siblings that are `count` repeats of each other, and by no others.
	Combination int
	Seed        uint32
}

// Params returns the node's parameters with its ancestors', oldest first. The nearest of two with one name counts.
func (n *Node) Params() []Param { return nil }

// ParamsJSON returns the same as a JSON object, with maps and lists as they were given.
func (n *Node) ParamsJSON() []byte { return nil }

// Identity returns the content of /.lfbatch/node.json: path, seed, index, depth, trial and params.
func (n *Node) Identity() []byte { return nil }

// Tree returns the settings of the tree that the node is in.
func (n *Node) Tree() (*Tree, error) { return nil, errPending }

// Work returns what the node does.
func (n *Node) Work() (*Work, error) { return nil, errPending }

// Groups returns the job's `forks` for a root, and its group's `forks` for any other node. Repeating a group under
// `depth` is up to the caller: child.Expand(child.Group, metrics).
func (n *Node) Groups() []*Group { return nil }

// Expand fills in a group for this parent, whose metrics are given as text (numbers as strconv.ParseFloat reads them).
func (n *Node) Expand(g *Group, metrics map[string]string) (*Fanout, error) { return nil, errPending }

// Fanout is a group under one parent.
type Fanout struct {
	// Count is the number of children for each combination or proposal.
	Count int
	// Depth is the number of levels in all: 1 for a group that does not repeat.
	Depth int
	// Propose, Select and Search are nil if the group has none.
	Propose *Step
	Select  *Select
	Search  *Search
	// Parallel is the group's own.
	Parallel Parallel
	// Limits bound the proposer. AllowFailure is for a failure that no child's Work covers, such as the proposer's.
	Limits       Limits
	AllowFailure bool
}

// Len is the number of planned children: 0 with Propose.
func (f *Fanout) Len() int { return 0 }

// Child returns planned child i, for 0 <= i < Len.
func (f *Fanout) Child(i int) *Node { return nil }

// Children yields the planned children in order.
func (f *Fanout) Children() iter.Seq[*Node] { return nil }

// Proposed turns a proposer's standard output into children, numbered from first: the number of children that the
// parent already has in this group. An error quotes the offending line. At most MaxProposals lines are accepted.
func (f *Fanout) Proposed(stdout []byte, first int) ([]*Node, error) { return nil, errPending }

// MaxProposals bounds the lines that a proposer may print at one time.
const MaxProposals = 1000

// Keep returns how many of n candidates go on: at least 1, with a percentage rounded up.
func (s *Select) Keep(n int) int { return max(s.keep, int(s.keepPercent)*n/100, 1) }
