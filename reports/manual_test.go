package reports_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestTheManualsWorkflowPassesActionlint(t *testing.T) {
	workflow := regexp.MustCompile("(?s)```yaml\n(name: nightly\n.*?)```").FindStringSubmatch(read("../docs", "regressions.md"))
	if workflow == nil {
		t.Fatal("docs/regressions.md has no workflow")
	}
	path := filepath.Join(t.TempDir(), "nightly.yaml")
	check(t, os.WriteFile(path, []byte(workflow[1]), 0o644))
	output(t, tool(t, "env/bin/actionlint"), "-shellcheck", tool(t, "env/bin/shellcheck"), path)
}
