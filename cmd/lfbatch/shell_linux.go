package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/lfbatch/lfbatch/reports"
	"github.com/lfbatch/lfbatch/sandbox"
)

func (c *shellCommand) Run(ctx context.Context, g *globals) error {
	saved, err := findSaved(c.Dir, c.Node)
	if err != nil {
		return err
	}
	return withEngine(ctx, g, func(engine *sandbox.Engine) error {
		snapshot, err := engine.Load(ctx, saved.ID)
		if err != nil {
			return err
		}
		defer snapshot.Close()
		container, err := engine.Fork(ctx, snapshot, sandbox.Launch{Identity: []byte(saved.Identity), Seed: saved.Seed})
		if err != nil {
			return err
		}
		exit, err := attend(ctx, container, c.command(saved, container.Files()))
		if err == nil && exit != 0 {
			return exitWith(exit, nil)
		}
		return err
	})
}

func withEngine(ctx context.Context, g *globals, use func(*sandbox.Engine) error) error {
	if err := sandbox.Isolate(); err != nil {
		return err
	}
	engine, err := sandbox.Open(ctx, sandbox.Options{StateDir: g.StateDir})
	if err != nil {
		return err
	}
	err = use(engine)
	return cmp.Or(engine.Close(), err)
}

// command starts where the node's next shell step would have.
func (c *shellCommand) command(saved *reports.SavedNode, files fs.FS) sandbox.Command {
	command := sandbox.Command{
		Argv: c.Command, Env: []string{"LF_NODE=" + saved.Node, "LF_SEED=" + strconv.FormatUint(uint64(saved.Seed), 10)},
	}
	if info, err := fs.Stat(files, strings.TrimPrefix(saved.ShellDir, "/")); err == nil && info.IsDir() {
		command.Workdir = saved.ShellDir
	}
	for name, value := range saved.ShellEnv {
		if value != nil {
			command.Env = append(command.Env, name+"="+*value)
		}
	}
	if len(command.Argv) == 0 {
		command.Argv = []string{"/bin/sh"}
		if _, err := fs.Stat(files, "bin/bash"); err == nil {
			command.Argv = []string{"/bin/bash"}
		}
	}
	return command
}

// attend runs a command on this process's standard streams, with a terminal if they are one.
func attend(ctx context.Context, container *sandbox.Container, command sandbox.Command) (exit int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGPIPE)
	defer signal.Stop(signals)
	command.Streams, command.StreamInput = sandbox.Streams{Stdout: os.Stdout, Stderr: os.Stderr}, true
	if keyboard := int(os.Stdin.Fd()); term.IsTerminal(keyboard) && term.IsTerminal(int(os.Stdout.Fd())) {
		cooked, err := term.MakeRaw(keyboard)
		if err != nil {
			return 0, err
		}
		defer func() { _ = term.Restore(keyboard, cooked) }() // it may have been closed
		command.Terminal, command.Env = new(screenSize()), append(command.Env, "TERM="+cmp.Or(os.Getenv("TERM"), "xterm"))
	}
	process, err := container.Spawn(ctx, command)
	if err != nil {
		return 0, err
	}
	go feed(ctx, process)
	go func() {
		for s := range signals {
			// A failure means that the command is ending anyway.
			if s == syscall.SIGPIPE {
				_ = process.Signal(syscall.SIGPIPE)
			} else {
				_ = process.Resize(screenSize())
			}
		}
	}()
	return process.Wait(ctx)
}

func screenSize() sandbox.TerminalSize {
	columns, rows, _ := term.GetSize(int(os.Stdout.Fd())) // zero is a terminal's own word for unknown
	return sandbox.TerminalSize{Rows: uint16(rows), Columns: uint16(columns)}
}

func feed(ctx context.Context, process *sandbox.Process) {
	defer process.CloseInput()
	chunk := make([]byte, 32<<10)
	for {
		n, err := os.Stdin.Read(chunk)
		if errors.Join(process.Send(ctx, chunk[:n]), err) != nil {
			return
		}
	}
}
