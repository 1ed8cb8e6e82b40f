import ctypes
import errno
import multiprocessing
import os
import queue
import signal
import struct
import threading
import time

from native import call, equal, in_child, libc, number


class Threads:
    """Each thread has the value in its own storage, and waits on a lock."""

    def __init__(self):
        self.local = threading.local()
        self.answers = queue.Queue()
        self.requests = [queue.Queue() for _ in range(8)]
        for requests in self.requests:
            threading.Thread(target=self.work, args=(requests,), daemon=True).start()

    def work(self, requests):
        first_id = threading.get_native_id()
        while True:
            self.local.value = requests.get() or self.local.value
            self.answers.put(self.local.value if call("gettid") == first_id else "a new thread id")

    def put(self, value):
        for requests in self.requests:
            requests.put(value)
        return "|".join({self.answers.get() for _ in self.requests})

    def get(self):
        return self.put(None)


def relay(connection, depth):
    """Holds a value, and has `depth` descendants hold it too."""
    below = Children(depth - 1) if depth else None
    value, parent = None, os.getppid()
    while True:
        request = connection.recv()
        value = request or value
        if below:
            equal(below.put(request), value)
        equal(os.getppid(), parent)
        connection.send(value)


class Children:
    def __init__(self, depth=2):
        self.connection, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(target=relay, args=(theirs, depth)).start()
        theirs.close()

    def put(self, value):
        self.connection.send(value)
        return self.connection.recv()

    def get(self):
        return self.put(None)


class Zombie:
    lowest_code = 0

    def code(self):
        return self.lowest_code + number(self.value) % 128

    def put(self, value):
        self.value, self.pid = value, os.fork()
        if self.pid == 0:
            os._exit(self.code())
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    def get(self):
        pid, status = os.wait()
        equal((pid, os.WEXITSTATUS(status)), (self.pid, self.code()))
        try:
            return f"a stray child: {os.waitpid(-1, os.WNOHANG)}"
        except ChildProcessError:
            return self.value


class ZombieWithHighCode(Zombie):
    lowest_code = 128


class StoppedChild(Children):
    def __init__(self):
        super().__init__(depth=0)
        self.pid = multiprocessing.active_children()[0].pid

    def put(self, value):
        os.kill(self.pid, signal.SIGCONT)
        held = super().put(value)
        os.kill(self.pid, signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(self.pid, os.WUNTRACED)[1])
        return held

    def get(self):
        with open(f"/proc/{self.pid}/stat") as stat:
            equal(stat.read().split()[2], "T")
        return self.put(None)


class Signals:
    """A handler, a mask, a pending signal and an ignored one. No other signal may arrive."""

    def __init__(self):
        self.heard = []
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        for stray in signal.SIGCHLD, signal.SIGHUP, signal.SIGPIPE:
            signal.signal(stray, lambda which, _: self.heard.append(f"signal {which}"))

    def put(self, value):
        signal.signal(signal.SIGUSR1, lambda *_: self.heard.append(value))
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        os.kill(os.getpid(), signal.SIGUSR1)

    def get(self):
        os.kill(os.getpid(), signal.SIGUSR2)
        equal((self.heard, signal.sigpending()), ([], {signal.SIGUSR1}))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGUSR1})
        return self.heard.pop()


class Timers:
    """An interval timer, a POSIX timer and a timerfd tick at a rate that stands for the value."""

    def __init__(self):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM, signal.SIGUSR1})
        self.posix = ctypes.c_void_p()
        event = struct.pack("Pii48x", 0, signal.SIGUSR1, 0)
        call("timer_create", time.CLOCK_MONOTONIC, event, ctypes.byref(self.posix))
        self.fd = call("timerfd_create", time.CLOCK_MONOTONIC, 0)

    def put(self, value):
        self.value, self.microseconds = value, 10_000 + number(value)
        setting = struct.pack("4l", *(0, self.microseconds * 1000) * 2)
        signal.setitimer(signal.ITIMER_REAL, *[self.microseconds / 1e6] * 2)
        call("timer_settime", self.posix, 0, setting, None)
        call("timerfd_settime", self.fd, 0, setting, None)

    def get(self):
        # The first tick may be one that was pending at the snapshot.
        for _ in range(2):
            for which in signal.SIGALRM, signal.SIGUSR1:
                assert signal.sigtimedwait({which}, 20), f"no {which!r}"
            os.read(self.fd, 8)
        assert abs(signal.getitimer(signal.ITIMER_REAL)[1] * 1e6 - self.microseconds) < 1.5
        setting = (ctypes.c_long * 4)()
        for function, timer in ("timer_gettime", self.posix), ("timerfd_gettime", self.fd):
            call(function, timer, setting)
            equal(setting[1], self.microseconds * 1000)
        return self.value


class Clocks:
    """A thread reads the clocks between short sleeps, so that a snapshot finds it asleep."""

    clocks = time.CLOCK_MONOTONIC, time.CLOCK_MONOTONIC_RAW, time.CLOCK_BOOTTIME, time.CLOCK_REALTIME

    def __init__(self):
        self.faults, self.ticked = [], threading.Event()
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self):
        last = {}
        while True:
            for clock in self.clocks:
                now = time.clock_gettime_ns(clock)
                if now < last.get(clock, 0):
                    self.faults.append(f"clock {clock} went from {last[clock]} to {now}")
                last[clock] = now
            self.ticked.set()
            time.sleep(0.01)

    def put(self, value):
        self.value = value

    def get(self):
        for _ in range(2):
            self.ticked.clear()
            assert self.ticked.wait(20), "the sleeper never woke"
        equal(self.faults, [])
        return self.value


def keep_barrier(barrier):
    global worker_barrier
    worker_barrier = barrier


def worker_swap(value):
    global worker_value
    # The barrier gives each worker exactly one of the tasks.
    worker_barrier.wait(20)
    if value:
        worker_value = value
    return worker_value


class ForkedPool:
    """Its semaphores are unlinked as soon as they are made."""

    method = "fork"

    def __init__(self):
        context = multiprocessing.get_context(self.method)
        self.barrier = context.Barrier(2)
        self.pool = context.Pool(2, keep_barrier, (self.barrier,))

    def put(self, value):
        return "|".join(set(self.pool.map(worker_swap, [value] * 2, chunksize=1)))

    def get(self):
        return self.put(None)


class SpawnedPool(ForkedPool):
    """Its semaphores keep their names."""

    method = "spawn"


def set_up_ring():
    if libc.syscall(425, 8, ctypes.create_string_buffer(120)) >= 0:
        return "io_uring_setup succeeded"
    # Runtimes fall back on either.
    return "" if ctypes.get_errno() in (errno.ENOSYS, errno.EPERM) else os.strerror(ctypes.get_errno())


class NoIoUring:
    def put(self, value):
        self.value = value

    def get(self):
        return set_up_ring() or in_child(set_up_ring) or self.value
