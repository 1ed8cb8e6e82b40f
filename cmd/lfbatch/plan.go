package main

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/lfbatch/lfbatch/runner/spec"
)

type planCommand struct {
	Job   string `arg:"" help:"A job file."`
	Nodes bool   `help:"List each node that is known before the run, with its seed and parameters. With --json, one object to a line."`
	jobFlags
	tableFlags
}

func (c *planCommand) Run() error {
	job, err := c.load(c.Job)
	if err != nil {
		return err
	}
	if c.Nodes {
		return c.listNodes(job)
	}
	var rows [][]string
	for _, level := range job.Outline() {
		nodes := "?"
		if level.Exact {
			nodes = strconv.Itoa(level.Nodes)
		}
		rows = append(rows, []string{strings.Repeat("  ", level.Nesting) + level.Group, nodes, level.Children, level.Choice})
	}
	nodes, exact := job.Planned()
	value := map[string]any{"name": job.Name, "hash": job.Hash, "nodes": nodes, "exact": exact, "groups": job.Outline()}
	if err := c.print(value, []string{"GROUP", "NODES", "UNDER EACH PARENT", "WHO GOES ON"}, rows); err != nil || c.JSON {
		return err
	}
	_, err = fmt.Printf("\n%s: %s\n", job.Name, nodeCount(nodes, exact))
	return err
}

// listNodes prints as it goes, since there may be a million.
func (c *planCommand) listNodes(job *spec.Job) error {
	out := bufio.NewWriter(os.Stdout)
	for node := range job.Certain() {
		line := fmt.Sprintf("%s seed=%d %s\n", node.Path, node.Seed, printable(string(node.ParamsJSON())))
		if c.JSON {
			line = string(node.Identity())
		}
		if _, err := out.WriteString(line); err != nil {
			return err
		}
	}
	return out.Flush()
}
