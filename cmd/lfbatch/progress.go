package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
)

const (
	redrawEvery = 100 * time.Millisecond
	// A live display lists this many running nodes, and a line gives this many metrics.
	mostNodesShown, mostMetricsShown = 8, 4
)

// progress shows a run as it goes. A terminal gets a live display, with failures kept above it.
// Anything else gets a plain line for each node and each choice.
type progress struct {
	out io.Writer
	job *spec.Job
	// width returns the terminal's width. It is nil if there is no terminal.
	width func() int

	mu      sync.Mutex
	began   time.Time
	planned int
	running map[string]time.Time
	ended   int
	failed  int
	// drawn is the height of the live display. inLine says that other output has left a line unfinished.
	drawn  int
	inLine bool
}

func newProgress(out *os.File, job *spec.Job) *progress {
	p := &progress{out: out, job: job, running: map[string]time.Time{}}
	if fd := int(out.Fd()); term.IsTerminal(fd) && os.Getenv("TERM") != "dumb" {
		p.width = func() int {
			if width, _, err := term.GetSize(fd); err == nil && width > 0 {
				return width
			}
			return 80
		}
	}
	return p
}

// start begins the display. whole says that the job's whole plan is to run.
func (p *progress) start(ctx context.Context, dir string, whole bool) (stop func()) {
	p.began = time.Now()
	if planned, exact := p.job.Planned(); exact && whole {
		p.planned = planned
	}
	p.say("running %s in %s", p.job.Name, dir)
	unwatch := context.AfterFunc(ctx, func() { p.say("interrupted: ending every fork, then writing the tables") })
	done := make(chan struct{})
	var redrawing sync.WaitGroup
	if p.width != nil {
		redrawing.Go(func() { p.redrawUntil(done) })
	}
	return func() {
		unwatch()
		close(done)
		redrawing.Wait()
	}
}

func (p *progress) redrawUntil(done <-chan struct{}) {
	for tick := time.Tick(redrawEvery); ; {
		select {
		case <-tick:
			p.draw(p.display)
		case <-done:
			p.draw(func() []string { return nil })
			return
		}
	}
}

func (p *progress) observe(record journal.Record) {
	switch r := record.(type) {
	case *journal.Start:
		p.mu.Lock()
		defer p.mu.Unlock()
		p.running[r.Node] = time.Now()
	case *journal.End:
		p.end(r)
	case *journal.Selection:
		if r.Selected && p.width == nil {
			p.say("%s chosen", r.Node)
		}
	case *journal.Proposal:
		if r.Error != "" {
			p.say("%s got no children in %s: %s", r.Node, r.Group, r.Error)
		}
	case *journal.Snapshot:
		if r.Error != "" {
			p.say("%s@%s failed: %s", r.Node, r.Checkpoint, r.Error)
		}
	}
}

func (p *progress) end(end *journal.End) {
	failed := !slices.Contains([]journal.Status{journal.OK, journal.Cancelled, journal.Skipped}, end.Status)
	p.mu.Lock()
	took := time.Since(p.running[end.Node]).Round(time.Millisecond)
	delete(p.running, end.Node)
	p.ended++
	if failed {
		p.failed++
	}
	count := p.count()
	p.mu.Unlock()
	switch {
	case failed:
		reason, _, _ := strings.Cut(string(end.Error), "\n")
		p.say("[%s] %s %s after %v: %s", count, end.Node, end.Status, took, reason)
	case p.width == nil && end.Status != journal.Skipped:
		p.say("[%s] %s %s in %v%s", count, end.Node, end.Status, took, someMetrics(end.Metrics))
	}
}

func (p *progress) count() string {
	if p.planned == 0 {
		return fmt.Sprint(p.ended)
	}
	return fmt.Sprintf("%d/%d", p.ended, p.planned)
}

func someMetrics(metrics journal.Metrics) string {
	var text strings.Builder
	names := slices.Sorted(maps.Keys(metrics))
	for _, name := range names[:min(len(names), mostMetricsShown)] {
		fmt.Fprintf(&text, " %s=%.24s", name, metrics[name].Text)
	}
	return text.String()
}

// say prints a line that stays.
func (p *progress) say(format string, args ...any) {
	_, _ = fmt.Fprintln(p, printable(fmt.Sprintf(format, args...))) // a run goes on without its progress
}

// Write prints above the live display, which the next tick draws again.
func (p *progress) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(data) == 0 {
		return 0, nil
	}
	p.inLine = data[len(data)-1] != '\n'
	_, err := io.WriteString(p.out, p.erase()+string(data))
	return len(data), err
}

func (p *progress) erase() string {
	if p.drawn == 0 {
		return ""
	}
	codes := fmt.Sprintf("\r\x1b[%dA\x1b[J", p.drawn)
	p.drawn = 0
	return codes
}

func (p *progress) draw(display func() []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inLine {
		return
	}
	frame, width := p.erase(), p.width()
	for _, line := range display() {
		// A line that wrapped would not be erased.
		frame += fmt.Sprintf("%.*s\n", width-1, printable(line))
		p.drawn++
	}
	_, _ = io.WriteString(p.out, frame) // a run goes on without its progress
}

func (p *progress) display() []string {
	head := fmt.Sprintf("%s done, %d running", p.count(), len(p.running))
	if p.failed > 0 {
		head += fmt.Sprintf(", %d failed", p.failed)
	}
	lines := []string{fmt.Sprintf("%s, %v", head, time.Since(p.began).Round(time.Second))}
	oldest := slices.SortedFunc(maps.Keys(p.running), func(a, b string) int { return p.running[a].Compare(p.running[b]) })
	for _, node := range oldest[:min(len(oldest), mostNodesShown)] {
		took := time.Since(p.running[node]).Seconds()
		// The end of a long path says most.
		if excess := len(node) - (p.width() - 15); excess > 0 {
			node = "..." + node[min(excess, len(node)):]
		}
		lines = append(lines, fmt.Sprintf("%8.1fs  %s", took, node))
	}
	return lines
}
