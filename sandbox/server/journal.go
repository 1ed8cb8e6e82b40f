//go:build linux

package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/lfbatch/lfbatch/sandbox/client"
)

const (
	journalName   = "tree.jsonl"
	journalFormat = 1
	// journalSlack is how many lines are appended, beyond those that it began with, before a journal is rewritten.
	journalSlack = 4096
)

// record is a line of the journal: all that outlasts the daemon of one sandbox. A later line replaces an earlier one.
type record struct {
	Format int `json:"format"`
	client.Sandbox
	Snapshots []savedSnapshot `json:"snapshots,omitempty"`
}

type savedSnapshot struct {
	client.Snapshot
	Save string `json:"save"`
}

// journal keeps the family tree on disk. Appending syncs nothing, so that forks never wait for the disk: a line
// outlasts a crash of the daemon at once, and a power cut after the next sync. It has no lock of its own.
type journal struct {
	dir  *os.File // locked
	file *os.File
	all  func() []record
	// room counts down to the next rewrite. A failed write may have left half a line, so it sets room to zero.
	room int
}

func openJournal(dir string, all func() []record) (*journal, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	locked, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(locked.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		locked.Close()
		return nil, fmt.Errorf("another daemon is using %s (%w): stop it, or choose another --state-dir", filepath.Dir(dir), err)
	}
	return &journal{dir: locked, all: all}, nil
}

func (j *journal) path() string { return filepath.Join(j.dir.Name(), journalName) }

// read returns the last record of each sandbox, and the number of lines that a power cut or the like has damaged.
func (j *journal) read() (records map[string]record, damaged int, err error) {
	text, err := os.ReadFile(j.path())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, err
	}
	records = map[string]record{}
	for line := range bytes.Lines(text) {
		var r record
		err := json.Unmarshal(line, &r)
		switch {
		case r.Format > journalFormat:
			return nil, 0, fmt.Errorf("%s was written by a newer lfbatch: use that one, or another --state-dir", j.path())
		case err != nil || r.ID == "":
			damaged++
		default:
			records[r.ID] = r
		}
	}
	return records, damaged, nil
}

func (j *journal) append(r record) error {
	if j.room--; j.room <= 0 {
		return j.rewrite()
	}
	err := json.NewEncoder(j.file).Encode(r)
	if err != nil {
		j.room = 0
	}
	return err
}

func (j *journal) rewrite() error {
	var text bytes.Buffer
	records := j.all()
	for _, r := range records {
		if err := json.NewEncoder(&text).Encode(r); err != nil {
			return err
		}
	}
	draft, err := os.OpenFile(j.path()+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = text.WriteTo(draft)
	if err = errors.Join(err, draft.Sync()); err == nil {
		err = os.Rename(draft.Name(), j.path())
	}
	if err != nil {
		draft.Close()
		return err
	}
	j.file.Close()
	j.file, j.room = draft, len(records)+journalSlack
	return j.dir.Sync()
}

func (j *journal) close() {
	j.file.Close()
	j.dir.Close()
}

// syncJournal returns once the tree is on disk.
func (s *server) syncJournal() error {
	s.mu.Lock()
	if s.journal.room <= 0 {
		defer s.mu.Unlock()
		return s.journal.rewrite()
	}
	file := s.journal.file
	s.mu.Unlock()
	if err := file.Sync(); !errors.Is(err, fs.ErrClosed) { // a rewrite closes it, and syncs its successor
		return err
	}
	return nil
}

func (b *box) record() record {
	r := record{Format: journalFormat, Sandbox: b.Sandbox}
	for _, snap := range b.snapshots {
		if snap.save != "" {
			r.Snapshots = append(r.Snapshots, savedSnapshot{snap.Snapshot, snap.save})
		}
	}
	return r
}

// records needs the mutex.
func (s *server) records() (records []record) {
	for _, b := range s.boxes {
		if b.State != unborn {
			records = append(records, b.record())
		}
	}
	return records
}

// recover takes up the tree that the last daemon left.
func (s *server) recover() error {
	records, damaged, err := s.journal.read()
	if err != nil {
		return err
	}
	if damaged > 0 {
		s.log.Printf("skipped %d damaged lines of %s", damaged, s.journal.path())
	}
	for id, r := range records {
		if s.boxes[id], err = s.revive(r); err != nil {
			return err
		}
	}
	for _, b := range s.boxes {
		if parent := s.boxes[b.Parent]; parent != nil {
			parent.children++
		} else {
			b.Parent = ""
		}
		if b.Name != "" && b.State != client.Deleted {
			s.names[b.Name] = b
		}
	}
	for _, b := range s.boxes {
		s.prune(b)
	}
	return s.journal.rewrite()
}

func (s *server) revive(r record) (*box, error) {
	b := newBox(r.Sandbox)
	b.output.end(b.ExitCode)
	collected := false
	for _, saved := range r.Snapshots {
		present, err := s.engine.IsSaved(saved.Save)
		if err != nil {
			return nil, err
		}
		if collected = collected || !present; present {
			b.snapshots = append(b.snapshots, &snapshot{Snapshot: saved.Snapshot, save: saved.Save, settled: closed()})
		}
	}
	kept := b.State == client.Stopped && b.named(stopName) != nil
	switch {
	case kept || b.State == client.Deleted || b.State == client.Lost:
		return b, nil
	case b.State == client.Stopped && collected:
		b.Error = "its snapshot was removed, as `lfbatch gc` does while no daemon runs"
	default:
		b.Error = "the daemon ended before it could write the sandbox to disk"
	}
	b.State = client.Lost
	s.log.Printf("sandbox %s is lost: %s", b.label(), b.Error)
	return b, nil
}

func closed() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}
