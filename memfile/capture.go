//go:build linux

package memfile

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/checkpoint-restore/go-criu/v8/crit/images/vma"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Missing lists the ranges in which a dump that skipped the process's own pages lacks them. A child of fork(2)
// keeps those in inherited as they are. It may not keep others: truncating a file, say, empties its mappings.
func (p *Process) Missing() (inherited, others []Range) {
	for _, a := range p.areas {
		if !a.private() {
			continue
		}
		var ranges []Range
		b := a.bounds()
		for _, r := range overlay([]run{{b.Start, span{size: b.End - b.Start}}}, within(p.written, b.Start, b.End), b) {
			if r.file == nil {
				ranges = append(ranges, Range{r.address, r.end()})
			}
		}
		switch {
		case !a.inherited() || a.GetFlags()&unix.MAP_HUGETLB != 0 || (a.GetStatus()&statusFilePrivate != 0 && a.kind == Other):
			others = append(others, ranges...)
		default:
			inherited = append(inherited, ranges...)
		}
	}
	return inherited, others
}

// AddGuards records ranges with MADV_GUARD_INSTALL, which a dump that skipped the pages has missed as well.
func (p *Process) AddGuards(ranges []Range) {
	for _, r := range ranges {
		p.areas = append(p.areas, area{VmaEntry: &vma.VmaEntry{
			Start: new(uint64(r.Start)), End: new(uint64(r.End)), Status: new(uint32(statusGuard)),
			Pgoff: new(uint64(0)), Shmid: new(uint64(0)), Prot: new(uint32(0)), Flags: new(uint32(0)), Fd: new(int64(-1)),
		}})
	}
}

const (
	// captureChunk fits a core's cache, so that a page is fetched from memory once.
	captureChunk      = 512 << 10
	maxCaptureWorkers = 4
)

// Capture adds pages that the dump skipped, reading them from source by address. Pages that previous, which may be
// nil, has with the same bytes are shared with it. previous must be held until Finish has returned.
func (p *Process) Capture(ctx context.Context, source io.ReaderAt, pages []Range, previous *Memory) error {
	var chunks []run
	var size int64
	for _, r := range pages {
		for start := r.Start; start < r.End; start += captureChunk {
			chunk := run{start, span{p.pages.file, p.pages.size + size, min(captureChunk, r.End-start)}}
			chunks, size = append(chunks, chunk), size+chunk.size
		}
	}
	if _, err := p.pages.reserve(size); err != nil {
		return err
	}
	var next atomic.Int64
	var mu sync.Mutex
	workers, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0), maxCaptureWorkers, 1+int(size/(8*captureChunk))) {
		workers.Go(func() error {
			c := &capturer{Process: p, source: source, open: openFiles{}, buffers: captureBuffers.Get().(*[2][captureChunk]byte)}
			defer captureBuffers.Put(c.buffers)
			defer c.open.close()
			if previous != nil {
				c.previous = previous.contents[p.Pid]
			}
			for i := next.Add(1) - 1; i < int64(len(chunks)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				if err := c.capture(chunks[i]); err != nil {
					return fmt.Errorf("copy the memory of process %d at %#x: %w", p.Pid, chunks[i].address, err)
				}
			}
			mu.Lock()
			defer mu.Unlock()
			p.written = append(p.written, c.runs...)
			p.rewrite.stats.Pages += c.newBytes / pageSize
			return ctx.Err()
		})
	}
	return workers.Wait()
}

var captureBuffers = sync.Pool{New: func() any { return new([2][captureChunk]byte) }}

type capturer struct {
	*Process
	source   io.ReaderAt
	previous []run
	open     openFiles
	buffers  *[2][captureChunk]byte
	runs     []run
	newBytes int64
}

func (c *capturer) capture(chunk run) error {
	now := c.buffers[0][:chunk.size]
	if _, err := c.source.ReadAt(now, chunk.address); err != nil {
		return err
	}
	var unchanged []run
	for _, old := range within(c.previous, chunk.address, chunk.end()) {
		f, err := c.open.get(old.file)
		if err != nil {
			return err
		}
		before := c.buffers[1][:old.size]
		if _, err := f.ReadAt(before, old.offset); err != nil {
			return err
		}
		for at := int64(0); at < old.size; at += pageSize {
			if bytes.Equal(before[at:][:pageSize], now[old.address-chunk.address+at:][:pageSize]) {
				unchanged = appendRun(unchanged, old.clip(old.address+at, old.address+at+pageSize))
			}
		}
	}
	for _, r := range overlay([]run{chunk}, unchanged, Range{chunk.address, chunk.end()}) {
		if r.file == chunk.file {
			if _, err := c.pages.open.WriteAt(now[r.address-chunk.address:][:r.size], r.offset); err != nil {
				return err
			}
			c.newBytes += r.size
		}
		c.runs = appendRun(c.runs, r)
	}
	return nil
}
