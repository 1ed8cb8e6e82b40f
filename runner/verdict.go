package runner

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/lfbatch/lfbatch/runner/journal"
)

// mostReasons bounds the reasons that a run's last record gives.
const mostReasons = 10

// verdict gathers what decides a run's status. It is safe for concurrent use.
type verdict struct {
	mu      sync.Mutex
	status  journal.Status
	reasons []string
}

// add takes Failed or Error, which outranks it.
func (v *verdict) add(status journal.Status, reason string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.status != journal.Error {
		v.status = status
	}
	if reason != "" && len(v.reasons) < mostReasons && !slices.Contains(v.reasons, reason) {
		v.reasons = append(v.reasons, reason)
	}
}

func (v *verdict) finish() *journal.Finish {
	v.mu.Lock()
	defer v.mu.Unlock()
	return &journal.Finish{Status: cmp.Or(v.status, journal.OK), Error: journal.Text(strings.Join(v.reasons, "\n"))}
}
