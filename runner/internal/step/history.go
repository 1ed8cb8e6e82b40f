package step

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/engine"
	"github.com/lfbatch/lfbatch/runner/journal"
	"github.com/lfbatch/lfbatch/runner/spec"
	"github.com/lfbatch/lfbatch/sandbox"
)

// point is a live snapshot with all that is needed to go on from it.
type point struct {
	name string
	// serial orders a session's points.
	serial int
	// snapshot is nil in a session with no container.
	snapshot engine.Snapshot
	// broken says that writing the snapshot failed.
	broken atomic.Bool
	holds  int

	heard heard
	shell shellState
	// next is the first step that had not finished. process is the ID of its command, if that was running, and
	// sleepLeft what remained of it, if it is a sleep.
	next      int
	process   *int
	sleepLeft time.Duration
	rows      int
	// guards are those that were open, which a retry that resumes inside their steps needs again.
	guards map[*task]*point
}

// history holds the points that a session can go back to.
type history struct {
	// guards holds the state before each running step that may be retried or rolled back.
	guards map[*task]*point
	// kept are the checkpoints on the way to the present, oldest first.
	kept []*point
	// taken counts the points by name, serial counts them all, and periodic those of checkpoint_every.
	taken            map[string]int
	serial, periodic int
	// unclaimed names a guard's snapshot, whose pause the next row shows.
	unclaimed string
	writing   sync.WaitGroup
	// unfreed gathers the errors from closing snapshots.
	unfreed error
}

// freeze is called at the instant of a live snapshot, as far as output can tell.
func (s *Session) freeze() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frozen = s.heard.clone()
}

// mark takes a live snapshot. Its cost reaches the journal once it has been written, while the steps go on.
func (s *Session) mark(ctx context.Context, name string) (*point, error) {
	if s.taken == nil {
		s.taken = map[string]int{}
	}
	if s.taken[name]++; s.taken[name] > 1 {
		name += "." + strconv.Itoa(s.taken[name])
	}
	s.serial++
	p := &point{name: name, serial: s.serial, holds: 1, shell: s.shell, next: s.next, rows: len(s.rows)}
	if !s.wake.IsZero() {
		p.sleepLeft = max(time.Until(s.wake), time.Nanosecond)
	}
	if s.process != nil {
		p.process = new(s.process.ID())
	}
	var err error
	if s.container == nil {
		s.freeze()
	} else if p.snapshot, err = s.container.Snapshot(ctx); err != nil {
		return nil, Explain(ctx, s.blame(err))
	} else {
		s.watch(p)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.heard, s.frozen = s.frozen, heard{}
	return p, nil
}

func (s *Session) watch(p *point) {
	handle := p.snapshot.Retain()
	s.writing.Go(func() {
		stats, err := handle.Wait(context.Background())
		record := snapshotRecord(s.Node.Path, p.name, stats)
		if err = errors.Join(err, handle.Close()); err != nil {
			p.broken.Store(true)
			record.Error = journal.Text(err.Error())
			s.Logs.Notef("checkpoint %s failed: %v", p.name, err)
		}
		s.Write(record)
	})
}

func snapshotRecord(node, checkpoint string, stats sandbox.SnapshotStats) *journal.Snapshot {
	return &journal.Snapshot{
		Node: node, Checkpoint: checkpoint,
		Pause: stats.Pause, Elapsed: stats.Elapsed, Pages: stats.Pages, Bytes: stats.Bytes, Rebased: stats.Rebased,
	}
}

func (s *Session) release(points ...*point) {
	for _, p := range points {
		if p.holds--; p.holds > 0 {
			continue
		}
		if p.snapshot != nil {
			s.unfreed = errors.Join(s.unfreed, p.snapshot.Close())
		}
		s.release(slices.Collect(maps.Values(p.guards))...)
	}
}

// forget frees the checkpoints, once those being written are in the journal.
func (s *Session) forget() error {
	s.writing.Wait()
	s.release(s.kept...)
	err := s.unfreed
	s.kept, s.unfreed = nil, nil
	return err
}

// guard returns the state before t, which it takes now unless a retry has resumed inside t.
func (s *Session) guard(ctx context.Context, t *task) (*point, error) {
	if p := s.guards[t]; p != nil {
		return p, nil
	}
	p, err := s.mark(ctx, "before-"+s.Phase+"-"+strconv.Itoa(s.FirstStep+t.first))
	if err != nil {
		return nil, err
	}
	if s.guards == nil {
		s.guards = map[*task]*point{}
	}
	s.guards[t] = p
	if p.snapshot != nil {
		s.unclaimed = p.name
	}
	return p, nil
}

func (s *Session) unguard(t *task) {
	s.release(s.guards[t])
	delete(s.guards, t)
}

// checkpoint takes a point that a retry can start from.
func (s *Session) checkpoint(ctx context.Context, name string, row *journal.Step) (*point, error) {
	p, err := s.mark(ctx, name)
	if err != nil {
		return nil, err
	}
	row.Checkpoint = p.name
	p.rows++ // its own row
	p.guards = maps.Clone(s.guards)
	for _, before := range p.guards {
		before.holds++
	}
	s.kept = append(s.kept, p)
	if excess := len(s.kept) - s.CheckpointKeep; s.CheckpointKeep > 0 && excess > 0 {
		s.release(s.kept[:excess]...)
		s.kept = slices.Delete(s.kept, 0, excess)
	}
	return p, nil
}

func (s *Session) namedCheckpoint(ctx context.Context, t *task, row *journal.Step) error {
	p, err := s.checkpoint(ctx, t.Text, row)
	if err == nil {
		p.next = t.end
	}
	return err
}

// periodicCheckpoint adds a row under the number of the running step. If it fails, the node runs on without it.
func (s *Session) periodicCheckpoint(ctx context.Context) {
	s.periodic++
	name := strconv.Itoa(s.periodic)
	row := &journal.Step{
		Node: s.Node.Path, Index: s.FirstStep + s.next, Name: "checkpoint_every", Phase: s.Phase,
		Verb: string(spec.Checkpoint), Attempt: 1, Command: journal.Text(name), At: time.Now(),
	}
	_, err := s.checkpoint(ctx, name, row)
	row.Duration, row.Status = time.Since(row.At), StatusOf(err)
	if err != nil && ctx.Err() == nil {
		row.Stderr = journal.Text(err.Error())
		s.Write(&journal.Snapshot{Node: s.Node.Path, Checkpoint: name, Error: row.Stderr})
		s.Logs.Notef("checkpoint %s failed: %v", name, err)
	}
	s.rows = append(s.rows, row)
	s.writeRows()
}
