package runner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lfbatch/lfbatch/runner/journal"
)

// ErrCannotMerge marks runs that are not exactly the finished shards of one job.
var ErrCannotMerge = errors.New("cannot merge")

// shardRun is a run that is to be merged.
type shardRun struct {
	dir  string
	meta journal.Meta
	past past
	// best holds the final choice in each tree.
	best map[string]*journal.Best
}

func openShard(dir string) (*shardRun, error) {
	reader, err := journal.Open(dir)
	if err != nil {
		return nil, err
	}
	s := &shardRun{dir: dir, meta: reader.Meta, best: map[string]*journal.Best{}}
	if s.past, err = readPast(reader); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *shardRun) close() {
	_ = s.past.reader.Close() // it was only read
}

func (s *shardRun) warmedUp(root string) bool {
	n := s.past.finished(root)
	return n != nil && n.end.Status == journal.OK
}

// checkShards also puts them in order.
func checkShards(shards []*shardRun, allowChanges bool) error {
	if len(shards) == 0 {
		return errors.New("name the shards")
	}
	slices.SortStableFunc(shards, func(a, b *shardRun) int { return cmp.Compare(a.meta.Shard.Index, b.meta.Shard.Index) })
	first, given := shards[0], map[int]string{}
	for _, s := range shards {
		if err := s.matches(first, allowChanges); err != nil {
			return err
		}
		if other, doubled := given[s.meta.Shard.Index]; doubled {
			return fmt.Errorf("shard %s is given twice, as %s and %s; leave one out", s.meta.Shard, other, s.dir)
		}
		given[s.meta.Shard.Index] = s.dir
	}
	var missing []string
	for shard := (journal.Shard{Index: 1, Of: first.meta.Shard.Of}); shard.Index <= shard.Of; shard.Index++ {
		if given[shard.Index] == "" {
			missing = append(missing, shard.String())
		}
	}
	if missing != nil {
		return fmt.Errorf("missing: shard %s; name every shard's folder", strings.Join(missing, ", "))
	}
	return nil
}

func (s *shardRun) matches(first *shardRun, allowChanges bool) error {
	changes := slices.Concat(changedInputs(first.hashedInputs(), s.hashedInputs()), changedScripts(first.meta.Scripts, s.meta.Scripts))
	switch {
	case s.meta.Shard.Of == 0:
		return fmt.Errorf("%s is a whole run; name runs that were made with --shard", s.dir)
	case s.meta.JobHash != first.meta.JobHash || s.meta.From != first.meta.From:
		return fmt.Errorf("%s and %s are of different jobs; give every shard the same job file, --set and --from", first.dir, s.dir)
	case s.meta.Shard.Of != first.meta.Shard.Of:
		return fmt.Errorf("%s is shard %s, but %s is shard %s; give every shard the same N", first.dir, first.meta.Shard, s.dir, s.meta.Shard)
	case len(changes) > 0 && !allowChanges:
		return fmt.Errorf("%s and %s had different input files: %s; run one of them again, or pass --allow-changes to merge", first.dir, s.dir, changes[0])
	case s.past.finish == nil || s.past.finish.Status == journal.Cancelled:
		return fmt.Errorf("shard %s has not finished; wait for it, or run `lfbatch resume %s`", s.meta.Shard, s.dir)
	}
	return nil
}

// hashedInputs leaves out the files that are known by their times, which differ between copies.
func (s *shardRun) hashedInputs() map[string]string {
	inputs := maps.Clone(s.meta.Inputs)
	maps.DeleteFunc(inputs, func(_, fingerprint string) bool { return !strings.HasPrefix(fingerprint, hashPrefix) })
	return inputs
}
