package runner

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lfbatch/lfbatch/runner/internal/step"
	"github.com/lfbatch/lfbatch/runner/journal"
)

// merger joins the journals of a job's shards.
type merger struct {
	dir    string
	writer *journal.Writer
	shards []*shardRun
	// owners gives, for each root, the shard whose warm-up stands for all.
	owners map[string]*shardRun
	// best holds each tree's final choice so far, and saved the roots that have a saved snapshot.
	best  map[string]*journal.Best
	saved map[string]bool
}

// Merged is a run that was joined from shards.
type Merged struct {
	Status journal.Status
	writer *journal.Writer
}

// HandOver is Run.HandOver.
func (m *Merged) HandOver() error { return m.writer.HandOver() }

// Merge joins all the shards of one job into a new run in out. The shards stay as they are.
// allowChanges accepts shards whose input files differed.
// An error that is ErrCannotMerge or journal.ErrOccupied is a mistake in the arguments.
func Merge(dirs []string, out string, allowChanges bool) (*Merged, error) {
	m := &merger{dir: out, owners: map[string]*shardRun{}, best: map[string]*journal.Best{}, saved: map[string]bool{}}
	for _, dir := range dirs {
		shard, err := openShard(dir)
		if err != nil {
			return nil, err
		}
		defer shard.close()
		m.shards = append(m.shards, shard)
	}
	if err := checkShards(m.shards, allowChanges); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCannotMerge, err)
	}
	job, err := journal.ReadJob(m.shards[0].dir)
	if err != nil {
		return nil, err
	}
	if m.writer, err = journal.Create(out, m.meta(), job); err != nil {
		return nil, err
	}
	finish := m.finish()
	if err = m.copyAll(); err == nil {
		err = m.writer.Append(finish)
	}
	return &Merged{finish.Status, m.writer}, errors.Join(err, m.writer.Close())
}

func (m *merger) meta() journal.Meta {
	meta := m.shards[0].meta
	meta.Shard, meta.Images = journal.Shard{}, nil
	for _, s := range m.shards {
		meta.MergedFrom = append(meta.MergedFrom, journal.Part{ID: s.meta.ID, Machine: s.meta.Machine})
		meta.Images = append(meta.Images, s.meta.Images...)
		if s.meta.StartedAt.Before(meta.StartedAt) {
			meta.StartedAt = s.meta.StartedAt
		}
	}
	meta.ID, meta.Images = NewID(meta.StartedAt), slices.Compact(slices.Sorted(slices.Values(meta.Images)))
	return meta
}

func (m *merger) finish() *journal.Finish {
	var all verdict
	var last time.Time
	for _, s := range m.shards {
		if s.past.finish.Status != journal.OK {
			all.add(s.past.finish.Status, string(s.past.finish.Error))
		}
		if s.past.finish.At.After(last) {
			last = s.past.finish.At
		}
	}
	finish := all.finish()
	finish.At = last
	return finish
}

// copyAll writes the roots first, since a node must follow its parent.
func (m *merger) copyAll() error {
	for _, s := range m.shards {
		for path := range s.past.nodes {
			// A warm-up that went wrong in any shard must show.
			if owner := m.owners[path]; isRoot(path) && (owner == nil || owner.warmedUp(path) && !s.warmedUp(path)) {
				m.owners[path] = s
			}
		}
	}
	for _, roots := range []bool{true, false} {
		for _, s := range m.shards {
			if err := s.past.reader.Each(func(record journal.Record, _ journal.Position) error { return m.copy(s, record, roots) }); err != nil {
				return err
			}
		}
	}
	for _, s := range m.shards {
		for path := range s.past.nodes {
			if err := m.copyFiles(s, path); err != nil {
				return err
			}
		}
		for tree, best := range s.best {
			if held := m.best[tree]; held == nil || outranks(best.Standing, held.Standing) {
				m.best[tree] = best
				if err := m.writer.Append(best); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func isRoot(path string) bool { return path != "" && !strings.Contains(path, "/") }

func (m *merger) copy(s *shardRun, record journal.Record, roots bool) error {
	// node stays empty for what each shard has its own of, even under a root.
	var node string
	switch r := record.(type) {
	case *journal.Finish:
		return nil
	case *journal.Best:
		tree, _, _ := strings.Cut(r.Node, "/")
		s.best[tree] = r
		return nil
	case *journal.Saved:
		if !roots && isRoot(r.Node) {
			if m.saved[r.Node] {
				return nil
			}
			m.saved[r.Node] = true
		}
	case *journal.Step:
		if r.Phase != step.PhasePropose {
			node = r.Node
		}
	case *journal.Start:
		node = r.Node
	case *journal.Sample:
		node = r.Node
	case *journal.Snapshot:
		node = r.Node
	case *journal.End:
		node = r.Node
	}
	if isRoot(node) != roots || roots && m.owners[node] != s {
		return nil
	}
	return m.writer.Append(record)
}

func (m *merger) copyFiles(s *shardRun, node string) error {
	if cmp.Or(m.owners[node], s) != s {
		return nil
	}
	for _, stream := range []journal.Stream{journal.MainLog, journal.StepLog} {
		log, err := os.Open(journal.LogPath(s.dir, node, stream))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		to := m.writer.Log(node, stream)
		_, err = log.WriteTo(to)
		if err = errors.Join(err, to.Close(), log.Close()); err != nil {
			return err
		}
	}
	artifacts := journal.ArtifactDir(s.dir, node)
	if _, err := os.Lstat(artifacts); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.CopyFS(journal.ArtifactDir(m.dir, node), os.DirFS(artifacts))
}
