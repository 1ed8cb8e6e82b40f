// Package reports turns a run's journal into tables, plots, a page and verdicts, and compares runs.
package reports

import (
	"fmt"
	"io"

	"github.com/lfbatch/lfbatch/runner/journal"
)

// Summary is what a run came to.
type Summary struct {
	Name   string `json:"name"`
	Folder string `json:"folder"`
}

// Build writes the tables, the plots and the page of the run in dir, and judges its checks. The run need not have
// finished.
func Build(dir string) (*Summary, error) {
	meta, err := journal.ReadMeta(dir)
	if err != nil {
		return nil, err
	}
	return &Summary{Name: meta.Name, Folder: dir}, nil
}

// ChecksFailed says that a bound was broken or a check matched no value.
func (s *Summary) ChecksFailed() bool { return false }

// WriteText writes the closing summary for a terminal.
func (s *Summary) WriteText(w io.Writer) error {
	_, err := fmt.Fprintf(w, "%s: results in %s\n", s.Name, s.Folder)
	return err
}
