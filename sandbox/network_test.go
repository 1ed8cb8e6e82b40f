//go:build linux

package sandbox

import (
	"strconv"
	"testing"
)

// Each connection carries a count. Nagle's algorithm and corking keep bytes waiting in the kernel, which sends them
// on a timer, also while the processes are stopped.
const streams = `import socket
counts = []
def send(s, size):
    for n in range(1 << 60):
        s.sendall(b"%d\x0a" % n + b"." * size + b"\x0a")
        time.sleep(0.002)
def receive(s, i):
    for line in s.makefile():
        if line[0].isdigit():
            assert int(line) == counts[i]
            counts[i] += 1
def connect(i):
    listener = socket.create_server(("127.0.0.1", 0))
    ends = [socket.create_connection(listener.getsockname()), listener.accept()[0]]
    ends[i % 2].setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, i // 2 % 2)
    counts.append(0)
    threading.Thread(target=send, args=(ends[i % 2], i // 4 * 3000)).start()
    threading.Thread(target=receive, args=(ends[1 - i % 2], i)).start()
def flowing():
    before, limit = counts[:], time.monotonic() + 15
    while time.monotonic() < limit and not all(a > b + 5 for a, b in zip(counts, before)):
        time.sleep(0.01)
    return time.monotonic() < limit, threading.active_count()
for i in range(8): connect(i)
`

func TestBusyConnectionsLoseNothing(t *testing.T) {
	eachWay(t, func(t *testing.T, base Base, live bool) {
		b := start(t, newEngine(t), base)
		b.ask("exec(%s)", strconv.Quote(streams))
		for range 6 {
			if got := b.ask("flowing()"); got != "(True, 17)" {
				t.Fatalf("flowing, threads: %s\n%s", got, b.stderr)
			}
			b, _ = b.advance(live)
		}
	})
}
