package runner

import (
	"fmt"
	"os"
	"testing"

	"github.com/lfbatch/lfbatch/sandbox"
)

func TestMain(m *testing.M) {
	if err := sandbox.Isolate(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}
