package runner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lfbatch/lfbatch/runner/journal"
)

// change appends a letter to the state in the main process's memory and in a file.
func change(letter string) string {
	return fmt.Sprintf(`{send: "m=${m}%[1]s; printf %[1]s >> f; echo did=%[1]s"}, {expect: "did=(?P<%[1]s>%[1]s)"}`, letter)
}

const (
	showState = `{send: "echo memory=$m file=$(cat f)"}, {expect: 'memory=(?P<memory>\w*) file=(?P<file>\w*)'}`
	// failsOnce counts on the host, where going back does not reach.
	failsOnce = `{host: "test -e once || { touch once; false; }"}`
)

func oneNode(t *testing.T, options string, steps ...string) *trial {
	t.Helper()
	return forked(t).run(shellBase + "forks: [{name: a, " + options + " steps: [" + strings.Join(steps, ", ") + "]}]")
}

func block(options string, steps ...string) string {
	return "{" + options + ", steps: [" + strings.Join(steps, ", ") + "]}"
}

// attempts lists a node's rows as "step.attempt status".
func attempts(node *seen) (rows []string) {
	for _, row := range node.steps {
		if row.Name != "checkpoint_every" {
			rows = append(rows, fmt.Sprintf("%d.%d %s", row.Index, row.Attempt, row.Status))
		}
	}
	return rows
}

func TestRollbackOfABlock(t *testing.T) {
	r := oneNode(t, "", change("a"),
		block("on_failure: rollback", change("b"), `{run: "sleep 1000 & false"}`, change("c")),
		`{run: "! grep -qsx sleep /proc/*/comm"}`, showState,
	).ends(journal.OK)
	r.metrics("root/a-0", "a=a", "file=a", "memory=a")
	node := r.node("root/a-0")
	same(t, "the steps", attempts(node), []string{
		"0.1 ok", "1.1 ok", "2.1 rolled_back", "3.1 rolled_back", "4.1 rolled_back", "7.1 ok", "8.1 ok", "9.1 ok",
	})
	if cost := node.snapshots[node.steps[2].Checkpoint]; cost == nil || cost.Pause <= 0 || cost.Elapsed < cost.Pause {
		t.Errorf("the snapshot before the block cost %+v", cost)
	}
}

func TestNestedBlocksGoBackEachToItsOwnStart(t *testing.T) {
	const fail = `{run: "false"}`
	oneNode(t, "",
		block("on_failure: rollback", change("a"), block("on_failure: rollback", change("b"), fail), change("c")),
		block("on_failure: rollback", change("d"), block("on_failure: rollback", change("e")), block("name: plain", change("g"), fail)),
		showState,
	).ends(journal.OK).metrics("root/a-0", "a=a", "c=c", "file=ac", "memory=ac")
}

func TestRollbackRestoresUnreadAndHalfPrintedLines(t *testing.T) {
	oneNode(t, "", `{send: "echo x=1; printf y=2; touch printed"}`, `{until: test -e printed}`,
		block("on_failure: rollback", `{send: echo 9}`, `{expect: x=1}`, `{expect: y=29}`, `{send: "echo y=0; exit 1"}`, `{wait: exit}`),
		`{send: echo 3}`, `{expect: '^x=(?P<x>\d+)'}`, `{expect: '^y=(?P<y>\d+)'}`,
	).ends(journal.OK).metrics("root/a-0", "x=1", "y=23")
}

func TestRollbackLosesNoLineOfAProcessThatKeepsPrinting(t *testing.T) {
	steps := []string{`{send: "i=0; while :; do i=$((i + 1)); echo $i; sleep 0.001; done"}`}
	for range 5 {
		steps = append(steps, `{run: "false", on_failure: rollback}`)
	}
	r := oneNode(t, "", append(steps, `{send: ""}`, `{expect: ^400$}`)...).ends(journal.OK)
	var want strings.Builder
	for i := range 400 {
		fmt.Fprintln(&want, i+1)
	}
	if got := r.node("root/a-0").steps[7].Stdout; string(got) != want.String() {
		t.Errorf("expect read %q", got)
	}
}

func TestRetriesStartFromTheStateBeforeTheStep(t *testing.T) {
	r := oneNode(t, "", `{checkpoint: earlier}`, change("a"), block("retries: 3", change("b"), failsOnce), showState,
		`{run: "exit 3", retries: 2}`,
	).ends(journal.Failed)
	r.metrics("root/a-0", "a=a", "b=b", "file=ab", "memory=ab")
	same(t, "the steps", attempts(r.node("root/a-0"))[3:], []string{
		"3.1 rolled_back", "4.1 rolled_back", "5.1 failed", "3.2 ok", "4.2 ok", "5.2 ok", "6.1 ok", "7.1 ok",
		"8.1 failed", "8.2 failed", "8.3 failed",
	})
}

func TestARetryStartsFromTheLatestCheckpoint(t *testing.T) {
	r := oneNode(t, "checkpoint_keep: 1,",
		block("retries: 1", `{checkpoint: one}`, change("a"), `{checkpoint: two}`, change("b"), failsOnce), showState,
	).ends(journal.OK)
	r.metrics("root/a-0", "a=a", "b=b", "file=ab", "memory=ab")
	same(t, "the steps", attempts(r.node("root/a-0")), []string{
		"0.1 ok", "1.1 ok", "2.1 ok", "3.1 ok", "4.1 rolled_back", "5.1 rolled_back", "6.1 failed", "4.2 ok", "5.2 ok", "6.2 ok", "7.1 ok", "8.1 ok",
	})
}

func TestARetryThatResumesInsideABlockCanStillRollItBack(t *testing.T) {
	failsLater := `{host: "test ! -e once"}`
	oneNode(t, "",
		block("retries: 1", change("a"), block("on_failure: rollback", change("b"), `{checkpoint: inside}`, failsLater), failsOnce),
		showState,
	).ends(journal.OK).metrics("root/a-0", "a=a", "file=a", "memory=a")
}

func TestARetryIgnoresACheckpointThatWasRolledBack(t *testing.T) {
	r := oneNode(t, "",
		block("retries: 1", change("a"), block("on_failure: rollback", change("b"), `{checkpoint: doomed}`, `{run: "false"}`), failsOnce),
		showState,
	).ends(journal.OK)
	r.metrics("root/a-0", "a=a", "file=a", "memory=a")
	says(t, "the steps", strings.Join(attempts(r.node("root/a-0")), ","), "0.2 ok")
}

func TestARetryResumesACommandThatWasRunningInTheCheckpoint(t *testing.T) {
	// The command needs longer than its timeout, so only a retry that keeps its progress can finish it.
	r := oneNode(t, "checkpoint_every: 100ms, checkpoint_keep: 2,",
		`{run: "for i in $(seq 30); do echo $i; sleep 0.04; done", timeout: 800ms, retries: 20, capture: '(?P<last>.+)'}`,
	).ends(journal.OK)
	r.metrics("root/a-0", "last=30")
	node := r.node("root/a-0")
	var want strings.Builder
	for i := range 30 {
		fmt.Fprintln(&want, i+1)
	}
	if last := node.steps[len(node.steps)-1]; last.Attempt < 2 || string(last.Stdout) != want.String() {
		t.Errorf("attempt %d printed %q", last.Attempt, last.Stdout)
	}
	if node.snapshots["1"] == nil || node.snapshots["2"].Pause <= 0 {
		t.Errorf("the checkpoints are %v", node.snapshots)
	}
}

func TestANodeEndsWhileItsCheckpointIsBeingWritten(t *testing.T) {
	r := forked(t).run(`
base:
  image: host
  command: [python3, -uc, "import os, time; heap = os.urandom(1 << 20) * 128; print('ready'); time.sleep(1000)"]
warmup: [expect: ready, checkpoint: last]
forks: [{name: a, steps: [checkpoint: last]}]
`).ends(journal.OK)
	if cost := r.node("root").snapshots["last"]; cost.Error != "" || cost.Bytes < 128<<20 {
		t.Errorf("the root's checkpoint: %+v", cost)
	}
	if cost := r.node("root/a-0").snapshots["last"]; cost.Error != "" || cost.Elapsed <= 0 {
		t.Errorf("the leaf's checkpoint: %+v", cost)
	}
}
