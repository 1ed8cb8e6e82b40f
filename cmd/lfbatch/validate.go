package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/lfbatch/lfbatch/runner/spec"
)

// jobFlags is embedded in each command that reads a job.
type jobFlags struct {
	Set []string `sep:"none" placeholder:"KEY=VALUE" help:"Override one of the job's vars. May be repeated."`
}

// load reads a job and prints its warnings.
func (f jobFlags) load(path string) (*spec.Job, error) {
	job, err := spec.Load(path, f.Set)
	if err != nil {
		return nil, err
	}
	for _, warning := range job.Warnings {
		fmt.Fprintln(os.Stderr, warning)
	}
	return job, nil
}

type validateCommand struct {
	Jobs []string `arg:"" name:"job" help:"Job files."`
	jobFlags
}

func (c *validateCommand) Run() error {
	var mistakes []error
	for _, path := range c.Jobs {
		job, err := c.load(path)
		if err != nil {
			mistakes = append(mistakes, err)
			continue
		}
		nodes, exact := job.Planned()
		fmt.Printf("%s: ok, %s\n", printable(path), nodeCount(nodes, exact))
	}
	return errors.Join(mistakes...)
}

func nodeCount(nodes int, exact bool) string {
	switch {
	case !exact:
		return "nodes decided during the run"
	case nodes == 1:
		return "1 node"
	}
	return fmt.Sprintf("%d nodes", nodes)
}
