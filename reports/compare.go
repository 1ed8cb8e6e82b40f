package reports

import (
	"io"

	"github.com/lfbatch/lfbatch/reports/internal/regress"
	"github.com/lfbatch/lfbatch/reports/internal/results"
)

// Comparison is how the watched columns changed from one run to another.
type Comparison struct {
	comparison *regress.Comparison
}

// Compare judges each watched column of two runs, in each combination of parameters.
func Compare(oldDir, newDir string) (*Comparison, error) {
	before, err := results.Open(oldDir)
	if err != nil {
		return nil, err
	}
	defer before.Close()
	after, err := results.Open(newDir)
	if err != nil {
		return nil, err
	}
	defer after.Close()
	comparison, err := regress.Compare(before, after)
	if err != nil {
		return nil, err
	}
	return &Comparison{comparison}, nil
}

// Regressed says that some series is worse.
func (c *Comparison) Regressed() bool { return c.comparison.Regressed() }

// Write writes the comparison as Text, Markdown, JSON or JUnit.
func (c *Comparison) Write(w io.Writer, format Format) error {
	return write(w, format, "compare", c.comparison)
}
