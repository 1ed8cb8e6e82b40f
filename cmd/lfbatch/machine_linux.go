package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lfbatch/lfbatch/sandbox"
)

func (c *doctorCommand) Run(ctx context.Context, g *globals) error {
	options := sandbox.Options{StateDir: g.StateDir}
	var findings []sandbox.Finding
	if err := sandbox.Isolate(); err != nil {
		findings = append(findings, sandbox.Finding{Name: "privileges", Detail: err.Error(), Remedy: "run as root, with namespaces and cgroups allowed"})
	} else {
		if c.Fix {
			if err := sandbox.Setup(ctx, options, os.Stderr); err != nil {
				return err
			}
		}
		findings = sandbox.Doctor(ctx, options)
	}
	var rows [][]string
	for _, f := range findings {
		verdict := "ok"
		if !f.OK {
			verdict = "FAILED"
		} else if f.Remedy != "" {
			verdict = "limited"
		}
		lines := strings.Split(f.Detail, "\n")
		if f.Remedy != "" {
			lines = append(lines, "remedy: "+f.Remedy)
		}
		rows = append(rows, []string{f.Name, verdict, lines[0]})
		for _, line := range lines[1:] {
			rows = append(rows, []string{"", "", line})
		}
	}
	if err := c.print(findings, []string{"CHECK", "RESULT", "DETAIL"}, rows); err != nil {
		return err
	}
	if slices.ContainsFunc(findings, func(f sandbox.Finding) bool { return !f.OK }) {
		return errors.New("this machine cannot fork yet")
	}
	return nil
}

func (c *gcCommand) Run(ctx context.Context, g *globals) error {
	freed, err := sandbox.GC(ctx, sandbox.Options{StateDir: g.StateDir})
	if errors.Is(err, sandbox.ErrInUse) {
		fmt.Fprintln(os.Stderr, "lfbatch:", err)
		err = nil
	}
	if len(freed) == 0 && !c.JSON {
		if err == nil {
			fmt.Println("Nothing was freed.")
		}
		return err
	}
	var rows [][]string
	for _, f := range freed {
		rows = append(rows, []string{f.Kind, f.Name, humanize.IBytes(uint64(f.Bytes))})
	}
	return errors.Join(err, c.print(append([]sandbox.Freed{}, freed...), []string{"FREED", "NAME", "SIZE"}, rows))
}
