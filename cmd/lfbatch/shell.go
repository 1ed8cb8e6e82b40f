package main

import (
	"errors"

	"github.com/lfbatch/lfbatch/reports"
)

// savedArguments name a saved snapshot.
type savedArguments struct {
	Dir  string `arg:"" name:"run" help:"The run's folder."`
	Node string `arg:"" help:"A saved node's path, or \"best\". Add @NAME for a checkpoint."`
}

type shellCommand struct {
	savedArguments
	Command []string `arg:"" optional:"" help:"The command, after --. The default is bash, or else sh."`
}

func findSaved(dir, node string) (*reports.SavedNode, error) {
	saved, err := reports.FindSaved(dir, node)
	if errors.Is(err, reports.ErrNotSaved) {
		return nil, exitWith(exitUsage, err)
	}
	return saved, readingFailure(err)
}
