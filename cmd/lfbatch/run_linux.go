package main

import "github.com/lfbatch/lfbatch/sandbox"

func isolate() error { return sandbox.Isolate() }
