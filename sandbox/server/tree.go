//go:build linux

package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lfbatch/lfbatch/sandbox"
	"github.com/lfbatch/lfbatch/sandbox/client"
)

// unborn is the state of a sandbox that has its name and its place in the tree, and that no request can see yet.
const unborn client.State = ""

// box is a sandbox. Its id, name, parent, depth, image and limits never change.
type box struct {
	turn   chan struct{}
	output *outputLog
	// template is set while the container is the one that was started from it. The turn guards it.
	template *sandbox.Template

	// Changing these takes both the turn and the mutex, so either is enough to read them.
	client.Sandbox
	container *sandbox.Container
	snapshots []*snapshot

	// The mutex guards these.
	counted  bool // against MaxSandboxes
	children int
	timings  []client.Timing
}

func newBox(description client.Sandbox) *box {
	return &box{Sandbox: description, turn: make(chan struct{}, 1), output: &outputLog{}}
}

func (b *box) label() string { return cmp.Or(b.Name, b.ID) }

func (b *box) release() { <-b.turn }

func newID() string {
	var id [6]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

var (
	namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
	idPattern   = regexp.MustCompile(`^[0-9a-f]{12}$`)
)

func checkName(name string) error {
	if name != "" && (!namePattern.MatchString(name) || idPattern.MatchString(name)) {
		return refuse(client.Invalid, "%.80q cannot be a name: use up to 64 letters, digits, _ . and -, "+
			"start with a letter or a digit, and do not imitate an id", name)
	}
	return nil
}

// byPrefix picks the one id that begins with prefix.
func byPrefix(kind, prefix string, ids []string, remedy string) (string, error) {
	ids = slices.DeleteFunc(ids, func(id string) bool { return prefix == "" || !strings.HasPrefix(id, prefix) })
	switch slices.Sort(ids); len(ids) {
	case 0:
		return "", refuse(client.NotFound, "no %s has the name or id %.80q; %s", kind, prefix, remedy)
	case 1:
		return ids[0], nil
	}
	return "", refuse(client.Ambiguous, "%q begins the ids of %d %ss, such as %s and %s: give more of it", prefix, len(ids), kind, ids[0], ids[1])
}

func (b *box) visible() bool { return b != nil && b.State != unborn && b.State != client.Deleted }

func (s *server) find(ref string) (*box, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := cmp.Or(s.names[ref], s.boxes[ref]); b.visible() {
		return b, nil
	}
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(s.boxes)), func(id string) bool { return !s.boxes[id].visible() })
	id, err := byPrefix("sandbox", ref, ids, "`lfbatch sandbox list` shows them")
	return s.boxes[id], err
}

var remedies = map[client.State]string{
	client.Frozen:  ": thaw it first",
	client.Stopped: ": start it, or fork it",
	client.Lost:    ": roll it back to a snapshot, or delete it",
}

// take waits for the turn of a sandbox, which must then be in one of the given states, if any are given.
func (s *server) take(ctx context.Context, ref, verb string, states ...client.State) (*box, error) {
	b, err := s.find(ref)
	if err != nil {
		return nil, err
	}
	select {
	case b.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	s.notice(b)
	switch {
	case b.State == client.Deleted:
		err = refuse(client.NotFound, "sandbox %s has just been deleted", b.label())
	case len(states) > 0 && !slices.Contains(states, b.State):
		err = refuse(client.WrongState, "cannot %s %s, which is %s%s", verb, b.label(), b.State, remedies[b.State])
	default:
		return b, nil
	}
	b.release()
	return nil, err
}

// change alters a sandbox whose turn the caller has, and records the result.
func (s *server) change(b *box, alter func()) client.Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	alter()
	s.report(s.journal.append(b.record()))
	return b.Sandbox
}

// checkRoom needs the mutex.
func (s *server) checkRoom(more int) error {
	room := s.options.MaxSandboxes
	for _, b := range s.boxes {
		if b.counted {
			room--
		}
	}
	if more > room {
		return refuse(client.TooMany, "there is room for %d more running sandboxes, not %d: stop or delete some, or raise "+
			"the daemon's --max-sandboxes from %d", room, more, s.options.MaxSandboxes)
	}
	return nil
}

// reserve adds count unborn sandboxes, all or none. publish or abandon must follow.
func (s *server) reserve(like client.Sandbox, count int, name func(i int) string) ([]*box, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkRoom(count); err != nil {
		return nil, err
	}
	for i := range count {
		if err := checkName(name(i)); err != nil {
			return nil, err
		}
		if holder := s.names[name(i)]; holder != nil {
			return nil, refuse(client.NameInUse, "the name %s belongs to sandbox %s: delete that one, or choose another", holder.Name, holder.ID)
		}
	}
	boxes := make([]*box, count)
	for i := range boxes {
		like.ID, like.Name, like.Created = newID(), name(i), time.Now().UTC()
		b := newBox(like)
		b.counted, boxes[i], s.boxes[b.ID] = true, b, b
		if b.Name != "" {
			s.names[b.Name] = b
		}
		if b.Parent != "" {
			s.boxes[b.Parent].children++
		}
	}
	return boxes, nil
}

// forget frees a sandbox's name and its place in the tree. It needs the mutex.
func (s *server) forget(b *box) {
	b.State, b.Error, b.counted, b.snapshots, b.timings = client.Deleted, "", false, nil, nil
	delete(s.names, b.Name)
	s.prune(b)
}

// prune drops a deleted sandbox, and then its deleted ancestors, unless they have descendants.
func (s *server) prune(b *box) {
	for b != nil && b.State == client.Deleted && b.children == 0 {
		delete(s.boxes, b.ID)
		if b = s.boxes[b.Parent]; b != nil {
			b.children--
		}
	}
}

const maxTimings = 1000

func (s *server) time(b *box, operation string, began time.Time, cost *client.Cost) {
	timing := client.Timing{Operation: operation, Started: began.UTC(), DurationMS: milliseconds(time.Since(began)), Cost: cost}
	s.mu.Lock()
	defer s.mu.Unlock()
	b.timings = append(b.timings[max(len(b.timings)+1-maxTimings, 0):], timing)
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
