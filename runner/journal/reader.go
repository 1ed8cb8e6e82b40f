package journal

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Reader reads a run's journal, which may still be growing.
type Reader struct {
	Meta Meta
	file *os.File
}

// Position is where a record lies in the journal, so that a reader need not hold its output in memory.
type Position struct{ offset, size int64 }

// Open opens the run in dir.
func Open(dir string) (*Reader, error) {
	meta, err := ReadMeta(dir)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(filepath.Join(dir, journalFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w: its %s is missing", dir, ErrDamaged, journalFile)
	}
	if err != nil {
		return nil, err
	}
	return &Reader{Meta: meta, file: file}, nil
}

// Each calls visit with every record in turn, and stops at its first error. A last line with no newline was torn
// by a crash, or is being written, and is passed over. Any other bad line is ErrDamaged.
func (r *Reader) Each(visit func(Record, Position) error) error {
	lines := bufio.NewReaderSize(io.NewSectionReader(r.file, 0, 1<<62), 64<<10)
	var offset int64
	for number := 1; ; number++ {
		data, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		var l line
		if err := json.Unmarshal(data, &l); err != nil {
			return fmt.Errorf("%s:%d: %w: %w; remove that line to read the rest", r.file.Name(), number, ErrDamaged, err)
		}
		if record := l.unwrap(); record != nil {
			if err := visit(record, Position{offset, int64(len(data))}); err != nil {
				return fmt.Errorf("%s:%d: %w", r.file.Name(), number, err)
			}
		}
		offset += int64(len(data))
	}
}

// At reads again the record that Each found at a position. It is safe for concurrent use.
func (r *Reader) At(position Position) (Record, error) {
	data := make([]byte, position.size)
	if _, err := r.file.ReadAt(data, position.offset); err != nil {
		return nil, fmt.Errorf("%s: %w", r.file.Name(), err)
	}
	var l line
	if err := json.Unmarshal(data, &l); err != nil {
		return nil, fmt.Errorf("%s: %w: %w", r.file.Name(), ErrDamaged, err)
	}
	return l.unwrap(), nil
}

// Close closes the journal.
func (r *Reader) Close() error { return r.file.Close() }
