package spec

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lfbatch/lfbatch/runner/spec/internal/doc"
)

var verbs = []Verb{Run, Shell, Host, Until, Send, Expect, Wait, Sleep, Checkpoint, Block}

// optionVerbs lists the verbs that an option goes with. Any option that is not here goes with all.
var optionVerbs = map[string][]Verb{
	"env":     {Run, Shell, Host, Until, Block},
	"workdir": {Run, Shell, Host, Until, Block},
	"user":    {Run, Shell, Until, Block},
	"stdin":   {Run, Shell, Host, Until, Block},
	"capture": {Run, Shell, Host, Until, Expect, Block},
	"fail_on": {Expect},
}

// stepReader reads the steps of one node.
type stepReader struct {
	*decoder
	// judging says that the steps run in a throw-away fork.
	judging bool
	// periodic says that numbers already name checkpoints.
	periodic    bool
	checkpoints []string
}

// steps reads a list of steps. From outer come the options that the group and enclosing blocks hand down.
func (r *stepReader) steps(n *doc.Node, outer Step) []Step {
	var steps []Step
	for _, item := range r.list(n) {
		steps = append(steps, r.step(item, outer))
	}
	return steps
}

func (r *stepReader) step(n *doc.Node, outer Step) Step {
	if n.IsScalar() {
		r.fail(n, "expected a step, not "+describe(n), "start it with a verb, as in `run: COMMAND`")
		r.produced.open = true
		return Step{}
	}
	before := r.mistakes.added
	m := r.section(n, &stepKeys)
	verb := r.verb(m, r.mistakes.added > before)
	if r.mistakes.added > before {
		r.produced.open = true // the faulty key may be the one that measures
	}
	step := r.inherit(m, verb, outer)
	if verb == Block {
		step = Step{Steps: r.steps(m.Get(string(Block)), step)}
	}
	step.Verb = verb
	step.Name = r.optionalText(m.Get("name"))
	step.Timeout = r.duration(m.Get("timeout"), 0, time.Millisecond)
	step.Retries = r.whole(m.Get("retries"), 0, 0, maxRetries)
	step.OnFailure = OnFailure(r.choice(m.Get("on_failure"), failureModes))
	step.FailOn = r.pattern(m.Get("fail_on"))
	r.argument(&step, m.Get(string(verb)))
	return step
}

// verb finds the step's one verb, and checks that its options go with it.
func (r *stepReader) verb(m *doc.Node, alreadyFaulty bool) Verb {
	var verb Verb
	for _, name := range m.Keys() {
		switch {
		case !slices.Contains(verbs, Verb(name)):
		case verb == "":
			verb = Verb(name)
		default:
			r.fail(keyOf(m, name), fmt.Sprintf("a step has one verb, and this has `%s` and `%s`", verb, name), `start a new step with "- "`)
		}
	}
	if verb == "" {
		if !alreadyFaulty {
			r.fail(m, "this step has no verb", "add one of: "+joinVerbs(verbs))
		}
		return ""
	}
	for _, name := range m.Keys() {
		if allowed, limited := optionVerbs[name]; limited && !slices.Contains(allowed, verb) {
			r.fail(keyOf(m, name), fmt.Sprintf("`%s` does nothing for `%s`", name, verb), "remove it; it goes with: "+joinVerbs(allowed))
		}
	}
	return verb
}

func joinVerbs(some []Verb) string {
	words := make([]string, len(some))
	for i, verb := range some {
		words[i] = string(verb)
	}
	return strings.Join(words, ", ")
}

// inherit lays the step's own options over those of outer that go with its verb.
func (r *stepReader) inherit(m *doc.Node, verb Verb, outer Step) Step {
	var step Step
	if slices.Contains(optionVerbs["env"], verb) {
		step.Env, step.Stdin, step.Capture = outer.Env, outer.Stdin, outer.Capture
	}
	if slices.Contains(optionVerbs["user"], verb) { // a block's workdir is in the container, so not for `host`
		step.Workdir, step.User = outer.Workdir, outer.User
	}
	step.Env = r.env(m.Get("env"), step.Env)
	if n := m.Get("workdir"); n != nil {
		step.Workdir = r.nonEmpty(n, "a folder")
	}
	if n := m.Get("user"); n != nil {
		step.User = r.nonEmpty(n, "a user")
	}
	if stdin, known := r.anyText(m.Get("stdin")); known {
		step.Stdin = []byte(stdin)
	}
	if n := m.Get("capture"); n != nil {
		step.Capture = r.capture(n)
	}
	return step
}

// argument reads what follows the verb.
func (r *stepReader) argument(step *Step, n *doc.Node) {
	switch step.Verb {
	case Run, Host, Until:
		step.Argv, step.Text = r.command(n)
	case Shell:
		step.Text = r.optionalText(n)
	case Send:
		r.needMainProcess(n, step.Verb)
		step.Text = r.line(n)
	case Expect:
		r.needMainProcess(n, step.Verb)
		if step.Pattern = r.measuringPattern(n); step.Pattern != nil {
			step.Text = step.Pattern.String()
		}
	case Wait:
		r.needMainProcess(n, step.Verb)
		step.Text = r.choice(n, []string{"exit"})
	case Sleep:
		step.Duration = r.duration(n, 0, 0)
		step.Text = step.Duration.String()
	case Checkpoint:
		step.Text = r.checkpoint(n)
	case Block:
		if n.Kind == doc.List && len(n.Items) == 0 {
			r.fail(n, "the block is empty", "add steps, or remove it")
		}
	}
}

// line takes the final newline of a YAML block scalar as the end of the line, not as the start of a second.
func (r *stepReader) line(n *doc.Node) string {
	text, _ := r.anyText(n)
	text = strings.TrimSuffix(text, "\n")
	if strings.Contains(text, "\n") {
		r.fail(n, "`send` sends one line, and "+quote(text)+" has several", "use one `send` for each")
	}
	return text
}

func (r *stepReader) needMainProcess(n *doc.Node, verb Verb) {
	if r.node.root().mainless {
		r.fail(n, fmt.Sprintf("`%s` needs a main process, and this job has none", verb), "set `base.command`")
	}
}

func (r *stepReader) checkpoint(n *doc.Node) string {
	name := r.label(n)
	switch {
	case r.judging:
		r.fail(n, "a judge leaves nothing behind, so it takes no checkpoint", "move this to `steps`")
	case name == "":
	case slices.Contains(r.checkpoints, name):
		r.fail(n, "this node already has a checkpoint named "+quote(name), "choose another name")
	case r.periodic && strings.Trim(name, "0123456789") == "":
		r.fail(n, "numbers name the checkpoints of `checkpoint_every`", "put a letter in the name")
	}
	r.checkpoints = append(r.checkpoints, name)
	return name
}

// proposer reads `propose`.
func (r *stepReader) proposer(n *doc.Node, env []string) *Step {
	if n.Kind == doc.List {
		r.fail(n, "`propose` is one step, not a list", `remove the "- "`)
		return &Step{}
	}
	step := r.step(n, Step{Env: env})
	if allowed := []Verb{Run, Shell, Host}; step.Verb != "" && !slices.Contains(allowed, step.Verb) {
		r.fail(n, fmt.Sprintf("`%s` cannot propose", step.Verb), "use one of: "+joinVerbs(allowed))
	}
	for _, name := range []string{"stdin", "capture", "on_failure"} {
		if n.Get(name) != nil {
			r.fail(keyOf(n, name), fmt.Sprintf("`%s` does not go with `propose`", name), "remove it: a proposer reads the tree so far and prints children")
		}
	}
	return &step
}
