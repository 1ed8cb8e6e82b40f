package search

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/gonum/floats"
)

// Statistic returns the function that a `stat` names, for Config.Stat. It is nil for an empty name.
func Statistic(name string) (func(scores []float64) float64, error) {
	switch name {
	case "":
		return nil, nil
	case "count":
		return func(scores []float64) float64 { return float64(len(scores)) }, nil
	case "sum":
		return floats.Sum, nil
	case "mean":
		return func(scores []float64) float64 { return floats.Sum(scores) / float64(len(scores)) }, nil
	case "min":
		return slices.Min[[]float64], nil
	case "max":
		return slices.Max[[]float64], nil
	case "median":
		return percentile(50), nil
	}
	digits, prefixed := strings.CutPrefix(name, "p")
	if percent, err := strconv.ParseFloat(digits, 64); prefixed && err == nil && percent >= 0 && percent <= 100 {
		return percentile(percent), nil
	}
	return nil, fmt.Errorf("there is no stat %q", name)
}

// percentile interpolates between ranks, as the reports do.
func percentile(percent float64) func([]float64) float64 {
	return func(scores []float64) float64 {
		sorted := slices.Sorted(slices.Values(scores))
		position := percent / 100 * float64(len(sorted)-1)
		below, above := sorted[int(position)], sorted[int(math.Ceil(position))]
		if below == above {
			return below
		}
		_, share := math.Modf(position)
		return (1-share)*below + share*above
	}
}
