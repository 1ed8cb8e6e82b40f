//go:build linux

package initd

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"testing"
)

func record(tag, detail uint32, result int64) []byte {
	le := binary.LittleEndian
	return le.AppendUint64(le.AppendUint32(le.AppendUint32(nil, tag), detail), uint64(result))
}

// Root in a container can write anything to the events FIFO. That must never crash or block the engine.
func FuzzEvents(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 200 {
		var events []byte
		for range r.IntN(8) {
			tag := []uint32{tagSpawned, tagExited, tagRelay, 1<<16 + r.Uint32N(12), r.Uint32()}[r.IntN(5)]
			events = append(events, record(tag, r.Uint32N(1<<16), r.Int64N(8)-2)...)
		}
		f.Add(events, uint8(r.Uint32()))
	}
	f.Fuzz(func(t *testing.T, events []byte, chunk uint8) {
		state := State{LastID: 1, Processes: []Status{{ID: MainID, Pid: 2}, {ID: 1, Pid: 3}}}
		c, err := NewClient(t.TempDir(), state, func(int) Sinks { return Sinks{} }, Sinks{})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		c.Restored()
		main := c.Process(MainID)
		if err := errors.Join(c.takeTurn(t.Context()), c.send(&request{program: emptyRequest()})); err != nil {
			t.Fatal(err)
		}
		for len(events) > 0 {
			n := min(len(events), 1+int(chunk))
			_, _ = eventWriter{c}.Write(events[:n])
			events = events[n:]
		}
		// However it was cut up, the stream is still read in whole records.
		if rest := len(c.partial); rest > 0 {
			_, _ = eventWriter{c}.Write(make([]byte, len(record(0, 0, 0))-rest))
		}
		_, _ = eventWriter{c}.Write(record(tagExited, 0, 2))
		select {
		case <-main.Done():
		default:
			t.Error("a true exit went unnoticed")
		}
	})
}
