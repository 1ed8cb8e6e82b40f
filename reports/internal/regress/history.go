package regress

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/lfbatch/lfbatch/internal/stats"
	"github.com/lfbatch/lfbatch/reports/internal/display"
)

// The states of a series in a history.
const (
	// regression is a shift for the worse that is still new.
	regression = "regression"
	// suspect is a last night that is bad, with no shift yet to show for it.
	suspect = "suspect"
	// missing is a last night that has no value.
	missing = "missing"
	// settled is a shift for the worse that has become the norm.
	settled  = "settled"
	improved = "improved"
	steady   = "steady"
)

var stateOrder = []string{regression, suspect, missing, settled, improved, steady}

// History is the trend of each series in a folder of runs. It is also the JSON that `history --json` prints.
type History struct {
	Runs int `json:"runs"`
	// Series has the worst first.
	Series  []*Series `json:"series"`
	Skipped []Skip    `json:"skipped"`
	Site    string    `json:"site"`
}

// Series is a watched column in one combination of one job, night by night.
type Series struct {
	Job string `json:"job"`
	Identity
	State string `json:"state"`
	// Change is the size of what State names, as a fraction.
	Change *display.Float `json:"change"`
	// Detail says it in words.
	Detail string  `json:"detail"`
	Shifts []Shift `json:"shifts"`
	// Nights runs from the series' first night to its job's last.
	Nights []Night `json:"nights"`
}

// Night is a series in one run.
type Night struct {
	Folder string    `json:"folder"`
	Date   time.Time `json:"date"`
	Commit string    `json:"commit,omitempty"`
	// Value is the median of the trials, which range from Low to High. All are nil in a gap, and Gap says why.
	Value   *display.Float `json:"value"`
	Low     *display.Float `json:"low"`
	High    *display.Float `json:"high"`
	Gap     string         `json:"gap,omitempty"`
	Suspect bool           `json:"suspect,omitempty"`

	night *night
}

// Shift is a change point.
type Shift struct {
	// Night is the index of the new level's first night, and Found that of the night that made it certain.
	Night  int           `json:"night"`
	Found  int           `json:"found"`
	Worse  bool          `json:"worse"`
	Before display.Float `json:"before"`
	After  display.Float `json:"after"`
	Change display.Float `json:"change"`
	// The cause lies after LastCommit, up to and including FirstCommit.
	LastCommit  string `json:"last_old_commit,omitempty"`
	FirstCommit string `json:"first_new_commit,omitempty"`
	// Notes names what else changed between those two nights.
	Notes []string `json:"notes"`
}

// Commits is the shift's range as git log takes it, or "" if the runs have no commits.
func (s Shift) Commits() string {
	if s.LastCommit == "" || s.FirstCommit == "" {
		return ""
	}
	return shortCommit(s.LastCommit) + ".." + shortCommit(s.FirstCommit)
}

// NewHistory reads the runs under dir, but not under site. A regression is new for alertNights nights from the one that
// confirmed it.
func NewHistory(dir, site string, alertNights int) (*History, error) {
	nights, skipped, err := readNights(dir, site)
	if err != nil {
		return nil, err
	}
	h := &History{Runs: len(nights), Series: collect(nights), Skipped: append([]Skip{}, skipped...)}
	if len(nights) == 0 {
		return nil, fmt.Errorf("%w: %s holds no finished run; skipped %s", ErrNothingToJudge, dir, display.Clip(strings.Join(h.skippedLines(), "; "), 600))
	}
	if !slices.ContainsFunc(nights, func(n *night) bool { return len(watched(n.meta)) > 0 }) {
		return nil, fmt.Errorf("%w: no run in %s watches a column; %s", ErrNothingToJudge, dir, howToWatch)
	}
	for _, series := range h.Series {
		series.analyse(alertNights)
	}
	slices.SortStableFunc(h.Series, func(a, b *Series) int {
		return cmp.Or(
			cmp.Compare(slices.Index(stateOrder, a.State), slices.Index(stateOrder, b.State)),
			cmp.Compare(magnitude(b.Change), magnitude(a.Change)),
		)
	})
	return h, nil
}

// collect turns nights of series into series of nights.
func collect(nights []*night) []*Series {
	all := []*Series{}
	byKey, byJob := map[string]*Series{}, map[string][]*Series{}
	for _, n := range nights {
		job := n.meta.Name
		gap := Night{Folder: n.dir, Date: n.meta.StartedAt, Commit: n.meta.Commit, Gap: "the run has no value", night: n}
		if n.failed {
			gap.Gap = "the run failed"
		}
		for _, series := range byJob[job] {
			series.Nights = append(series.Nights, gap)
		}
		for _, sample := range n.samples {
			series := byKey[job+sample.key]
			if series == nil {
				series = &Series{Job: job, Nights: []Night{gap}, Shifts: []Shift{}}
				all, byKey[job+sample.key], byJob[job] = append(all, series), series, append(byJob[job], series)
			}
			series.Identity = sample.Identity
			last := &series.Nights[len(series.Nights)-1]
			last.Gap, last.Value = "", number(stats.Median(sample.trials))
			last.Low, last.High = number(slices.Min(sample.trials)), number(slices.Max(sample.trials))
		}
		n.samples = nil
	}
	return all
}

func (s *Series) analyse(alertNights int) {
	var values []float64
	var nightOf []int
	for i, night := range s.Nights {
		if night.Value != nil {
			values, nightOf = append(values, float64(*night.Value)), append(nightOf, i)
		}
	}
	trend := stats.Follow(values, s.Threshold)
	for _, shift := range trend.Shifts {
		last, first := s.Nights[nightOf[shift.At-1]], s.Nights[nightOf[shift.At]]
		s.Shifts = append(s.Shifts, Shift{
			Night: nightOf[shift.At], Found: nightOf[shift.Found], Worse: s.worsening(shift.Change) > 0,
			Before: display.Float(shift.Before), After: display.Float(shift.After), Change: display.Float(shift.Change),
			LastCommit: last.Commit, FirstCommit: first.Commit, Notes: differences(last.night.meta, first.night.meta),
		})
	}
	var lastOutlier float64
	for _, outlier := range trend.Outliers {
		if s.worsening(outlier.Change) > 0 {
			s.Nights[nightOf[outlier.At]].Suspect, lastOutlier = true, outlier.Change
		}
	}
	s.conclude(trend.Level, lastOutlier, alertNights)
}

func (s *Series) conclude(level, lastOutlier float64, alertNights int) {
	for i, shift := range slices.Backward(s.Shifts) {
		before := float64(shift.Before)
		undone := i < len(s.Shifts)-1 && s.worsening(level-before) <= s.Threshold*math.Abs(before)
		if shift.Worse && !undone && len(s.Nights)-shift.Found <= alertNights {
			s.State, s.Change, s.Detail = regression, &shift.Change, s.Describe(shift)
			return
		}
	}
	switch last := s.Nights[len(s.Nights)-1]; {
	case last.Suspect:
		s.State, s.Change = suspect, number(lastOutlier)
		s.Detail = fmt.Sprintf("%s on %s, against a level of %s", s.Show(last.Value), last.Label(" "), s.Show(number(level)))
	case last.Value == nil:
		s.State, s.Detail = missing, last.Gap+" on "+last.Label(" ")
	case len(s.Shifts) > 0:
		shift := s.Shifts[len(s.Shifts)-1]
		s.State, s.Change, s.Detail = improved, &shift.Change, s.Describe(shift)
		if shift.Worse {
			s.State = settled
		}
	case len(s.Nights) < 2*stats.Hold:
		s.State, s.Detail = steady, fmt.Sprintf("only %s so far; finding a shift takes %d", display.Count(len(s.Nights), "night"), 2*stats.Hold)
	default:
		s.State, s.Detail = steady, "around "+s.Show(number(level))
	}
}

// Describe says what a shift was, and where to look for its cause.
func (s *Series) Describe(shift Shift) string {
	commits := shift.Commits()
	if commits != "" && shift.LastCommit == shift.FirstCommit {
		commits = "no new commit"
	} else if commits != "" {
		commits = "commits " + commits
	}
	figures := fmt.Sprintf("%s to %s since %s", s.Show(&shift.Before), s.Show(&shift.After), s.Nights[shift.Night].Date.UTC().Format(time.DateOnly))
	return display.Join(", ", append([]string{figures, commits}, shift.Notes...)...)
}

// Label is the night's date and commit.
func (n Night) Label(separator string) string {
	return display.Join(separator, n.Date.UTC().Format(time.DateOnly), display.Line(shortCommit(n.Commit)))
}

// Regressed says that some series has a new regression.
func (h *History) Regressed() bool { return len(h.Series) > 0 && h.Series[0].State == regression }
