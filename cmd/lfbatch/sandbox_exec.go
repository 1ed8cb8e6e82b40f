package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/lfbatch/lfbatch/sandbox/client"
)

// exitTimedOut is what timeout(1) exits with.
const exitTimedOut = 124

type execVerb struct {
	sandboxArg
	Command []string `arg:"" help:"The program and its arguments, after --."`
	processFlags
	Timeout time.Duration `help:"Kill the command after this long, and exit with 124."`
	NoStdin bool          `short:"n" help:"Give the command no input."`
}

func (f processFlags) command(argv []string) client.Command {
	return client.Command{Argv: argv, Env: f.Env, Workdir: f.Workdir, User: f.User, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
}

func (v *execVerb) Run(c *client.Client) error {
	command := v.command(v.Command)
	if command.Timeout = v.Timeout; v.NoStdin {
		command.Stdin = nil
	}
	// The first Ctrl-C goes to the command. The next ends this program, and the daemon then kills the command.
	interrupts, relayed := make(chan os.Signal, 1), make(chan syscall.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	go func() {
		<-interrupts
		signal.Stop(interrupts)
		relayed <- syscall.SIGINT
	}()
	command.Signals = relayed
	return exitAs(c.Exec(context.Background(), v.Sandbox, command))
}

func exitAs(exit int, err error) error {
	if errors.Is(err, client.ErrTimeout) {
		return exitWith(exitTimedOut, err)
	} else if err == nil && exit != 0 {
		return exitWith(exit, nil)
	}
	return err
}

type shellVerb struct {
	sandboxArg
	Command []string `arg:"" optional:"" help:"Another program to run in the terminal, after -- (default: bash, or else sh)."`
	processFlags
}

func (v *shellVerb) Run(ctx context.Context, c *client.Client) error {
	command := v.command(v.Command)
	if len(v.Command) == 0 {
		command.Argv = []string{"sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi"}
	}
	keyboard := int(os.Stdin.Fd())
	if !term.IsTerminal(keyboard) { // a script is being piped in
		return exitAs(c.Exec(ctx, v.Sandbox, command))
	}
	command.Env = map[string]string{"TERM": cmp.Or(os.Getenv("TERM"), "xterm")}
	maps.Copy(command.Env, v.Env)
	command.Resizes = watchSize(keyboard)
	command.Terminal = new(sizeOf(keyboard))
	cooked, err := term.MakeRaw(keyboard)
	if err != nil {
		return err
	}
	defer term.Restore(keyboard, cooked) //nolint:errcheck // the terminal may have been closed
	return exitAs(c.Exec(ctx, v.Sandbox, command))
}

func sizeOf(terminal int) client.Size {
	columns, rows, _ := term.GetSize(terminal) // one that has no size gets the usual
	return client.Size{Rows: uint16(cmp.Or(max(rows, 0), 24)), Columns: uint16(cmp.Or(max(columns, 0), 80))}
}

func watchSize(terminal int) <-chan client.Size {
	changes, sizes := make(chan os.Signal, 1), make(chan client.Size)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		for range changes {
			sizes <- sizeOf(terminal)
		}
	}()
	return sizes
}

type attachVerb struct {
	sandboxArg
	NoFollow bool `help:"Print the recent output, and return."`
}

func (v *attachVerb) Run(ctx context.Context, c *client.Client) error {
	if v.NoFollow {
		return c.Output(ctx, v.Sandbox, os.Stdout, os.Stderr)
	}
	exit, err := c.Attach(ctx, v.Sandbox, os.Stdout, os.Stderr)
	switch {
	case ctx.Err() != nil:
		fmt.Fprintf(os.Stderr, "\nlfbatch: detached from %s, which runs on\n", v.Sandbox)
		return nil
	case exit != nil:
		return exitAs(*exit, nil)
	case err == nil:
		fmt.Fprintf(os.Stderr, "lfbatch: %s no longer runs\n", v.Sandbox)
	}
	return err
}
