package step

import (
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
	"github.com/lfbatch/lfbatch/sandbox"
)

const (
	// shownOutput is how much of a stream's end goes into a table.
	shownOutput = 16 << 10
	// parsedOutput is how much of a command's standard output is held for a capture or a proposal.
	parsedOutput = 8 << 20
	// Past unreadAll bytes, only the lines that an expect step could match wait to be read. Past unreadMost, none do.
	unreadAll  = 4 << 20
	unreadMost = 32 << 20
	// lineCost is what holding a line takes beside its text.
	lineCost = 16
)

const (
	stdout = iota
	stderr
)

// lines holds the unfinished last line of both streams.
type lines [2]splitter

func (l *lines) clone() lines { return lines{l[stdout].clone(), l[stderr].clone()} }

// heard is all that a session has made of its container's output so far. Going back to a snapshot restores it.
type heard struct {
	main, background lines
	metrics          journal.Metrics
	// unread are the main process's lines that no expect step has read. overflowed says that some had no room.
	unread      []string
	unreadBytes int
	overflowed  bool
	// command is the output of the step that is running.
	command *printed
}

func (h *heard) clone() heard {
	c := *h
	c.main, c.background = h.main.clone(), h.background.clone()
	c.metrics, c.unread = maps.Clone(h.metrics), slices.Clone(h.unread)
	if h.command != nil {
		c.command = h.command.clone()
	}
	return c
}

// printed is the output of one command.
type printed struct {
	capture *spec.Capture
	lines   lines
	tails   [2]tail
	// matched holds the last values that the capture's pattern found in each stream.
	matched [2]journal.Metrics
}

func newPrinted(capture *spec.Capture, parsed bool) *printed {
	p := &printed{capture: capture, tails: [2]tail{{limit: shownOutput}, {limit: shownOutput}}}
	p.matched = [2]journal.Metrics{{}, {}}
	if parsed || capture != nil {
		p.tails[stdout].limit = parsedOutput
	}
	return p
}

func (p *printed) clone() *printed {
	return &printed{
		capture: p.capture, lines: p.lines.clone(),
		tails:   [2]tail{p.tails[stdout].clone(), p.tails[stderr].clone()},
		matched: [2]journal.Metrics{maps.Clone(p.matched[stdout]), maps.Clone(p.matched[stderr])},
	}
}

func (p *printed) match(stream int, line []byte) {
	if p.capture != nil && p.capture.Pattern != nil {
		maps.Copy(p.matched[stream], groupMetrics(p.capture.Pattern, line))
	}
}

// captured returns the capture's metrics. Standard output outranks standard error, as their order is not known.
func (p *printed) captured() journal.Metrics {
	text, _ := p.tails[stdout].last(parsedOutput)
	if p.capture.Pattern == nil {
		return lastObject([]byte(text))
	}
	metrics := maps.Clone(p.matched[stderr])
	if maps.Copy(metrics, p.matched[stdout]); len(metrics) > 0 {
		return metrics
	}
	// The pattern may span lines.
	return groupMetrics(p.capture.Pattern, []byte(text))
}

// listener takes the output of a pair of streams, under the session's lock.
type listener struct {
	session *Session
	stream  int
	hear    func(stream int, data []byte)
}

func (l listener) Write(data []byte) (int, error) {
	l.session.mu.Lock()
	defer l.session.mu.Unlock()
	l.hear(l.stream, data)
	return len(data), nil
}

func (s *Session) streams(hear func(stream int, data []byte)) sandbox.Streams {
	return sandbox.Streams{Stdout: listener{s, stdout, hear}, Stderr: listener{s, stderr, hear}}
}

func (s *Session) hearMain(stream int, data []byte) {
	log := &s.Logs.main
	if s.Phase != PhaseSteps {
		log = &s.Logs.steps
	}
	s.Logs.write(log, data)
	s.mainTail.write(data)
	s.heard.main[stream].feed(data, s.mainLine)
}

func (s *Session) mainLine(line []byte) {
	s.record(line)
	h := &s.heard
	matches := func(pattern *regexp.Regexp) bool { return pattern.Match(line) }
	switch {
	case len(s.expected) == 0, h.overflowed, h.unreadBytes > unreadAll && !slices.ContainsFunc(s.expected, matches):
	case h.unreadBytes > unreadMost:
		h.overflowed = true
	default:
		h.unread = append(h.unread, string(line))
		h.unreadBytes += len(line) + lineCost
		select {
		case s.arrived <- struct{}{}:
		default:
		}
	}
}

func (s *Session) hearBackground(stream int, data []byte) {
	s.Logs.write(&s.Logs.steps, data)
	s.heard.background[stream].feed(data, s.record)
}

// commandStreams sends a command's output to p.
func (s *Session) commandStreams(p *printed) sandbox.Streams {
	return s.streams(func(stream int, data []byte) {
		s.Logs.write(&s.Logs.steps, data)
		p.tails[stream].write(data)
		p.lines[stream].feed(data, s.commandLine(p, stream))
	})
}

func (s *Session) commandLine(p *printed, stream int) func([]byte) {
	return func(line []byte) {
		s.record(line)
		p.match(stream, line)
	}
}

// record turns a line that matches `record` into a sample.
func (s *Session) record(line []byte) {
	if s.Record == nil {
		return
	}
	metrics := lineMetrics(s.Record, line)
	if merge(s.heard.metrics, metrics); len(metrics) > 0 {
		s.Write(&journal.Sample{Node: s.Node.Path, Elapsed: time.Since(s.Started), Metrics: metrics})
	}
}

// finishMain reads the last line of a main process that has ended without a newline.
func (s *Session) finishMain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for stream := range s.heard.main {
		s.heard.main[stream].finish(s.mainLine)
	}
}
