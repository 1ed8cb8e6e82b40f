package main

import "github.com/lfbatch/lfbatch/runner/spec"

type schemaCommand struct{}

func (schemaCommand) Run() error {
	return printJSON(spec.Schema())
}
