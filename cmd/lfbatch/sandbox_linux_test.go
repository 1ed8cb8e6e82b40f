package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// window is a real terminal with a script running in it.
type window struct {
	*daemon
	keyboard *os.File
	script   *exec.Cmd
	screen   string
}

func (d *daemon) openWindow(script string) *window {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	d.check(err)
	w := &window{daemon: d, keyboard: master, script: d.command(script)}
	d.Cleanup(func() { master.Close() })
	var number int
	w.control(func(fd int) error { return unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0) })
	w.control(func(fd int) error {
		n, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		number = int(n)
		return err
	})
	w.resize(30, 100)
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	d.check(err)
	defer slave.Close()
	w.script.Stdin, w.script.Stdout, w.script.Stderr = slave, slave, slave
	w.script.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	d.check(w.script.Start())
	d.Cleanup(func() {
		_ = w.script.Process.Kill()
		_ = w.script.Wait()
	})
	return w
}

// control keeps the file non-blocking, which deadlines need.
func (w *window) control(do func(fd int) error) {
	raw, err := w.keyboard.SyscallConn()
	w.check(err)
	w.check(raw.Control(func(fd uintptr) { err = do(int(fd)) }))
	w.check(err)
}

func (w *window) resize(rows, columns uint16) {
	w.control(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
}

// press types, and reads on from the last match until the screen shows want.
func (w *window) press(keys, want string) {
	w.Helper()
	_, err := w.keyboard.WriteString(keys)
	w.check(err)
	w.check(w.keyboard.SetReadDeadline(time.Now().Add(time.Minute)))
	for chunk := make([]byte, 4096); !strings.Contains(w.screen, want); {
		n, err := w.keyboard.Read(chunk)
		if w.screen += string(chunk[:n]); err != nil {
			w.Fatalf("after %q the screen lacks %q (%v): %q", keys, want, err, w.screen)
		}
	}
	_, w.screen, _ = strings.Cut(w.screen, want)
}

const oneProcess = `for i in $(seq 600); do s stats box | grep 'processes  *1$' && exit; sleep 0.05; done`

func testShell(d *daemon) {
	d.relay()
	d.expect(`s create host --name box -- cat`, ``)
	w := d.openWindow(`mode=$(stty -g); lfbatch sandbox shell box || echo "code $?"; [ "$(stty -g)" = "$mode" ] && echo restored`)
	w.press("", "# ")
	w.press("word=kept; stty size\r", "30 100")
	w.resize(40, 120)
	w.press(`until [ "$(stty size)" = "40 120" ]; do sleep 0.02; done; echo $word-resized`+"\r", "kept-resized")
	w.press("sh -c 'echo $((6*7)); exec sleep 1000'\r", "42\r\n")
	w.press("\x03", "# ")

	// The fork has the shell too, halfway through this line.
	w.press("echo $word-waiting; until [ -e /go ]; do sleep 0.02; done; echo $word-$(cat /go) | tee /said\r", "kept-waiting")
	d.expect(`s fork box --name twin; echo twin >go; s cp go twin:/; s exec twin -- sh -c 'until [ -s /said ]; do sleep 0.02; done; cat /said'`, `kept-twin`)
	d.expect(`echo source >go; s cp go box:/`, ``)
	w.press("", "kept-source")
	w.press("exit 7\r", "code 7\r\nrestored")

	other := d.openWindow(`exec lfbatch sandbox shell twin`)
	other.press("", "# ")
	other.press("cat /said\r", "kept-twin")
	d.expect(`s stop twin`, ``)
	other.press("", "twin was stopped")

	closed := d.openWindow(`exec lfbatch sandbox shell box`)
	closed.press("", "# ")
	closed.press("sh -c 'echo $((6*7)); exec sleep 1000'\r", "42\r\n")
	d.check(closed.keyboard.Close())
	d.expect(oneProcess, `processes`)
}

func testAttach(d *daemon) {
	d.expect(`s create host --name box -- cat; s send box earlier`, ``)
	w := d.openWindow(`trap : INT; lfbatch sandbox attach box; echo "code $?"
		lfbatch sandbox exec box -- sh -c 'trap "exit 9" INT; echo set; read -r _' || echo "code $?"`)
	w.press("", "earlier")
	d.expect(`s fork box; s send box later`, ``)
	w.press("", "later")
	w.press("\x03", "detached from box, which runs on\r\ncode 0")
	w.press("", "set")
	w.press("\x03", "code 9")
	d.expect(oneProcess, `processes`)

	again := d.openWindow(`exec lfbatch sandbox attach box`)
	again.press("", "earlier\r\nlater")
	d.expect(`s stop box`, ``)
	again.press("", "box no longer runs")
}
