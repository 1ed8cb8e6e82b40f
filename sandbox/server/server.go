//go:build linux

package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lfbatch/lfbatch/sandbox"
	"github.com/lfbatch/lfbatch/sandbox/client"
)

// DefaultMaxSandboxes is the default of Options.MaxSandboxes.
const DefaultMaxSandboxes = 1000

// Options configures Serve.
type Options struct {
	// StateDir defaults to sandbox.DefaultStateDir, and Socket to client.DefaultSocket.
	StateDir, Socket string
	// Group, a name or a number, may open the socket too. Its members are then as good as root.
	Group string
	// MaxSandboxes bounds those that have processes.
	MaxSandboxes int
	// Version is what the status reports.
	Version string
	// Log receives a line when the daemon is ready, and one for each fault. It may be nil.
	Log io.Writer
}

type server struct {
	options Options
	engine  *sandbox.Engine
	log     *log.Logger
	started time.Time
	// requests is held for reading by each request, so that the shutdown can wait for them all.
	requests sync.RWMutex
	// background is what watches containers and snapshots.
	background sync.WaitGroup
	commands   sync.Map // *command by id

	mu      sync.Mutex
	boxes   map[string]*box // by id
	names   map[string]*box
	journal *journal
}

// Serve answers requests until ctx ends. It then stops every sandbox into a snapshot on disk, which the next Serve on
// the same state folder takes up. sandbox.Isolate must have been called.
func Serve(ctx context.Context, options Options) (err error) {
	options.StateDir = cmp.Or(options.StateDir, sandbox.DefaultStateDir)
	options.Socket = cmp.Or(options.Socket, client.DefaultSocket)
	options.MaxSandboxes = cmp.Or(options.MaxSandboxes, DefaultMaxSandboxes)
	s := &server{
		options: options, log: log.New(cmp.Or(options.Log, io.Discard), "lfbatch: ", 0), started: time.Now(),
		boxes: map[string]*box{}, names: map[string]*box{},
	}
	if s.engine, err = sandbox.Open(ctx, sandbox.Options{StateDir: options.StateDir}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.engine.Close()) }()
	if s.journal, err = openJournal(filepath.Join(options.StateDir, "sandboxes"), s.records); err != nil {
		return err
	}
	defer s.journal.close()
	listener, err := listen(ctx, options.Socket, options.Group)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := s.recover(); err != nil {
		return err
	}
	s.log.Printf("listening on %s", options.Socket)
	return errors.Join(s.answerUntil(ctx, listener), s.stopAll())
}

// farewell is how long a shutdown waits for clients to read their last answers.
const farewell = 3 * time.Second

func (s *server) answerUntil(ctx context.Context, listener net.Listener) (err error) {
	requests, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	web := &http.Server{
		Handler: s.handler(), ErrorLog: s.log, ReadHeaderTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return requests },
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	cancel(refuse(client.ShuttingDown, "the daemon is shutting down; try again when it is back"))
	patience, stop := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer stop()
	if web.Shutdown(patience) != nil {
		web.Close()
	}
	s.requests.Lock() // for good
	return err
}

// stopAll goes on past failures, so that one sandbox that cannot be kept costs no other.
func (s *server) stopAll() error {
	s.mu.Lock()
	boxes := slices.Collect(maps.Values(s.boxes))
	s.mu.Unlock()
	s.log.Printf("shutting down: writing sandboxes to %s", s.options.StateDir)
	errs := make([]error, len(boxes))
	var stopping errgroup.Group
	stopping.SetLimit(runtime.NumCPU())
	for i, b := range boxes {
		stopping.Go(func() error {
			b.turn <- struct{}{}
			defer b.release()
			if err := s.retire(b); err != nil {
				errs[i] = fmt.Errorf("sandbox %s: %w", b.label(), err)
			}
			return nil
		})
	}
	_ = stopping.Wait() // the errors are in errs
	s.background.Wait()
	return errors.Join(append(errs, s.syncJournal())...)
}

// retire puts all of a sandbox on disk, and gives its memory back.
func (s *server) retire(b *box) error {
	var errs []error
	if s.notice(b); b.container != nil {
		errs = append(errs, s.halt(b))
	}
	for _, snap := range b.snapshots {
		if snap.handle == nil {
			continue
		}
		if <-snap.settled; snap.State == client.Ready {
			errs = append(errs, s.save(b, snap))
		}
		errs = append(errs, snap.handle.Close())
	}
	return errors.Join(errs...)
}

// report logs a failure that no request can return.
func (s *server) report(err error) {
	if err != nil {
		s.log.Print(err)
	}
}
