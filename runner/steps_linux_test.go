package runner

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/lfbatch/lfbatch/runner/journal"
)

// shellBase's main process is a shell: `send` gives it commands, and its variables are state in memory.
const shellBase = "base: {image: host, workdir: /tmp, command: [sh]}\n"

func forked(t *testing.T) *trial { return &trial{t: t} }

func TestForksHaveTheirParentsStateAndNotTheirSiblings(t *testing.T) {
	r := forked(t).run(shellBase + `
warmup:
  - send: n=10; echo set
  - expect: ^set
  - run: echo root > trail
forks:
  - name: a
    matrix: {add: [1, 5]}
    env: {WHO: "a${{ add }}"}
    steps:
      - send: n=$((n + ${{ add }})); echo n=$n
      - expect: n=(?P<n>\d+)
      - run: echo $WHO >> trail
    judge:
      - send: n=0; echo spoiled
      - expect: ^spoiled
      - {run: "echo lines=$(wc -l < trail); rm trail", capture: 'lines=(?P<lines>\d+)'}
    select: {max: n}
    forks:
      - name: b
        steps:
          - send: echo n=$n
          - expect: n=(?P<n>\d+)
          - {run: "echo $(cat trail) $LF_NODE", capture: '(?P<trail>.+)'}
          - run: test $LF_SEED = ${{ node.seed }} && grep -q ${{ node.seed }} /.lfbatch/node.json
`).ends(journal.OK)
	r.metrics("root/a-0", "lines=2", "n=11")
	r.metrics("root/a-1/b-0", "n=15", "trail=root a5 root/a-1/b-0")
	root, winner, leaf := r.node("root"), r.node("root/a-1"), r.node("root/a-1/b-0")
	if root.Restore != nil || *leaf.Restore <= 0 || *leaf.Memory <= 0 || *leaf.MemoryTotal < *leaf.Memory || leaf.CPU == nil {
		t.Errorf("measurements: root %+v, leaf %+v", root.End, leaf.End)
	}
	if winner.snapshots[""].Pause <= 0 || len(leaf.snapshots) != 0 || winner.Stdout != "n=15\n" {
		t.Errorf("the winner has %+v and printed %q; the leaf has %v", winner.snapshots, winner.Stdout, leaf.snapshots)
	}
}

func TestNoOutputIsLostOrDoubledAcrossSnapshots(t *testing.T) {
	// Each line is printed in two halves, so that most snapshots fall inside one.
	r := forked(t).run(`
base:
  image: host
  command: [sh, -c, 'i=0; while :; do i=$((i + 1)); printf n=; sleep 0.002; echo $i; done']
record: ^n=(?P<n>\d+)$
warmup: [expect: n=]
forks: [{name: a, depth: 8, steps: [expect: ^n=\d+$]}]
`).ends(journal.OK)
	var printed, want string
	recorded := 0
	for _, path := range r.started {
		printed += r.log(path, journal.MainLog)
		for _, sample := range r.node(path).samples {
			recorded++
			want += fmt.Sprintf("n=%d\n", recorded)
			if got := sample.Metrics["n"].Text; got != strconv.Itoa(recorded) {
				t.Fatalf("%s recorded %s, want %d", path, got, recorded)
			}
		}
		r.metrics(path, fmt.Sprint("n=", recorded))
	}
	if strings.TrimSuffix(printed, "n=") != want {
		t.Errorf("the logs hold %q", printed)
	}
}

func TestVerbs(t *testing.T) {
	cases := []struct {
		steps   string
		status  journal.Status
		says    string
		metrics []string
	}{
		{`[run: "(sleep 0.1; touch up) &", until: test -e up]`, journal.OK, "", nil},
		{`[{until: "false", timeout: 100ms}]`, journal.Timeout, "its timeout of 100ms", nil},
		{`[{run: "trap '' TERM; sleep 100", timeout: 50ms, on_failure: continue}, run: "! grep -qsx sleep /proc/*/comm"]`, journal.OK, "", nil},
		{`[{steps: [{sleep: 1h, on_failure: continue}, run: "true"], timeout: 50ms}]`, journal.Timeout, "its block's timeout", nil},
		{`[{name: probe, run: "echo x=1; exit 7", capture: 'x=(?P<x>\d)'}, run: "true"]`, journal.Failed, "step 0 (probe): exit code 7", []string{"x=1"}},
		{`[run: [no-such-program]]`, journal.Failed, "exit code 127", nil},
		{`[{run: cat, stdin: "{\"a\": 1}\n{\n \"b\": {\"c\": NaN}\n}", capture: json}]`, journal.OK, "", []string{"b.c=NaN"}},
		{`[{run: 'echo $PWD$V', workdir: /usr, env: {V: "!"}, capture: '(?P<at>.+)'}]`, journal.OK, "", []string{"at=/usr!"}},
		{`[send: "echo a1; echo a2; echo a3 >&2", expect: 'a(?P<x>[12])', expect: 'a(?P<y>[12])']`, journal.OK, "", []string{"x=1", "y=2"}},
		{`[send: echo bad >&2, {expect: good, fail_on: bad}]`, journal.Failed, "matches fail_on: bad", nil},
		{`[send: "printf 'x=5'; exit 3", expect: 'x=(?P<x>\d)', expect: more]`, journal.Failed, "ended with exit code 3", []string{"x=5"}},
		{`[send: "printf '> '", {expect: ">", timeout: 500ms}]`, journal.Timeout, "has no newline", nil},
		{`[send: exit 0, wait: exit, run: "true", send: hello]`, journal.Failed, "step 3 (send: hello): the main process has ended", nil},
		{`[send: exit 4, wait: exit]`, journal.Failed, "exit code 4", nil},
		{`[send: "seq 700000; echo x=1; touch done", until: test -e done, expect: 'x=(?P<x>\d)']`, journal.OK, "", []string{"x=1"}},
		{`[shell: exit 5]`, journal.Failed, "exit code 5", nil},
		{`[shell: "if then"]`, journal.Failed, "exit code 2", nil},
		{`[shell: "read line || cat"]`, journal.OK, "", nil},
		{`[{shell: "while :; do sleep 1; done", timeout: 50ms}]`, journal.Timeout, "", nil},
		{`[{host: "sleep 100 & sleep 100", timeout: 50ms}]`, journal.Timeout, "", nil},
		{`[host: [no-such-program]]`, journal.Failed, "exit code 127", nil},
	}
	job := shellBase + "parallel: 4\nforks:\n"
	for i, c := range cases {
		job += fmt.Sprintf("  - {name: case%d, steps: %s}\n", i, c.steps)
	}
	r := forked(t).run(job).ends(journal.Failed)
	for i, c := range cases {
		path := fmt.Sprintf("root/case%d-0", i)
		r.is(path, c.status, c.says)
		r.metrics(path, c.metrics...)
	}
}

func TestLimitsAndSamples(t *testing.T) {
	r := forked(t).run(plainBase + `
sample_every: 20ms
forks:
  - {name: slow, limits: {timeout: 300ms}, steps: [{sleep: 1h, on_failure: continue}]}
  - {name: loud, limits: {output: 1KiB}, steps: [{run: seq 100000, capture: '(?P<last>.+)'}]}
`).ends(journal.Failed)
	r.is("root/slow-0", journal.Timeout, "raise limits.timeout")
	if samples := r.node("root/slow-0").samples; len(samples) < 3 || *samples[2].Memory <= 0 || samples[2].Elapsed <= samples[1].Elapsed {
		t.Errorf("samples: %v", samples)
	}
	r.metrics("root/loud-0", "last=100000")
	log, row := r.log("root/loud-0", journal.StepLog), r.node("root/loud-0").steps[0]
	says(t, "the log", log, "\n[lfbatch: output cut at the limit of 1024 bytes")
	if len(log) > 1200 || !row.Truncated || len(row.Stdout) != 1024 {
		t.Errorf("the log has %d bytes, and the row %d", len(log), len(row.Stdout))
	}
}

func TestArtifactsAreFilesOfTheContainer(t *testing.T) {
	decoy := filepath.Join(t.TempDir(), "decoy")
	if err := os.WriteFile(decoy, []byte("the host's"), 0o600); err != nil {
		t.Fatal(err)
	}
	r := forked(t).run(plainBase + `
forks:
  - name: a
    steps:
      - run: mkdir -p out/deep; echo 1 > out/deep/a; echo 2 > b.txt; ln -s /b.txt out/link; ln -s ` + decoy + ` out/away; mkfifo out/pipe
    judge: [run: echo 3 > /verdict.txt]
    artifacts: [out, "/*.txt", /absent]
  - {name: broken, allow_failure: true, steps: [run: "echo 4 > /core; false"], artifacts: [/core]}
`).ends(journal.OK)
	var got []string
	files := os.DirFS(filepath.Join(r.dir, "artifacts"))
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, _ := fs.ReadFile(files, path)
			got = append(got, fmt.Sprint(path, " ", entry.Type().IsRegular(), " ", strings.TrimSpace(string(data))))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	same(t, "artifacts", got, []string{
		"root.a-0/b.txt true 2", "root.a-0/out/deep/a true 1", "root.a-0/out/link true 2", "root.a-0/verdict.txt true 3", "root.broken-0/core true 4",
	})
	says(t, "the log", r.log("root/a-0", journal.StepLog), "no file matches the artifact /absent")
}

func TestShellStateCarriesToLaterStepsAndForks(t *testing.T) {
	r := forked(t).run(`
base: {image: host, env: {GONE: here}}
warmup:
  - shell: mkdir "/a b"; cd "/a b"; export KEPT=$'1\n\n2' EMPTY=; LOCAL=1; unset GONE
  - {shell: "set -eux; trap 'echo bye' EXIT; export TRAPPED=1", env: {ONCE: 1}}
  - {shell: "export FAILED=1; exit 3", on_failure: continue}
  - {shell: "cd /usr; export UNDONE=1; false", on_failure: rollback}
  - {shell: 'test $PWD = /etc', workdir: /etc}
forks:
  - name: a
    env: {GROUP: a}
    steps: [shell: "true"]
    forks:
      - name: b
        env: {GROUP: b}
        steps:
          - shell: echo "$PWD," $KEPT, ${EMPTY-no} ${LOCAL-no} ${GONE-no} ${ONCE-no} ${UNDONE-no} $TRAPPED $FAILED $GROUP $LF_NODE
            capture: (?P<shell>.+)
          - {run: 'echo $PWD $GONE ${KEPT-no}', capture: '(?P<run>.+)'}
`).ends(journal.OK)
	r.metrics("root/a-0/b-0", "run=/ here no", "shell=/a b, 1 2, no no no no 1 1 b root/a-0/b-0")
	if row := r.node("root").steps[1]; strings.Contains(string(row.Stderr), "__lf") {
		t.Errorf("set -x shows lfbatch's own code: %s", row.Stderr)
	}
}

func TestHostStepsRunAsTheInvokingUserInTheJobsFolder(t *testing.T) {
	r := forked(t)
	r.files = map[string]string{"beside": "found"}
	t.Setenv("OUTSIDE", "yes")
	r.run(plainBase+`
warmup:
  - {host: 'echo $(cat beside) $OUTSIDE $LF_NODE', capture: '(?P<host>.+)'}
  - {run: 'echo ${OUTSIDE-no}', capture: '(?P<inside>.+)'}
`).ends(journal.OK).metrics("root", "host=found yes root", "inside=no")

	t.Setenv("SUDO_UID", "12345")
	t.Setenv("SUDO_GID", "23456")
	forked(t).run(plainBase+`warmup: [{host: 'echo $(id -u) $(id -G)', workdir: /, capture: '(?P<ids>.+)'}]`).
		ends(journal.OK).metrics("root", "ids=12345 23456")
}

func TestAnInterruptEndsEveryFork(t *testing.T) {
	r := forked(t)
	r.interruptAt = func(record journal.Record) bool {
		sample, ok := record.(*journal.Sample)
		return ok && sample.Node == "root/a-1"
	}
	r.run(plainBase + `
parallel: 2
record: (?P<up>up)
forks: [{name: a, count: 5, steps: [run: "echo up; sleep 1000"]}]
`).ends(journal.Cancelled)
	r.is("root/a-0", journal.Cancelled, "interrupted")
	r.is("root/a-1", journal.Cancelled, "interrupted")
	if len(r.started) != 3 {
		t.Errorf("started %v", r.started)
	}
}

func TestAFailingSetupFailsTheRoot(t *testing.T) {
	forked(t).run("base: {image: host, setup: [exit 9]}\nforks: [{name: a}]").ends(journal.Failed).is("root", journal.Failed, "9")
}
