//go:build guest

// Package guest holds tests that need a machine of their own, with systemd, cgroup v2 alone and every capability.
// `make test-vm` runs them.
package guest

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", RequireExplicitExec: true})
}
