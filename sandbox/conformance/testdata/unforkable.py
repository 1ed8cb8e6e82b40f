"""Holds something that cannot be forked, until its value is "release"."""

import ctypes
import os
import signal
import socket
import struct
import subprocess
import sys

from native import call
from protocol import serve

PR_SET_NAME, PR_SET_SECCOMP = 15, 22


def connection(port):
    return socket.create_connection(("127.0.0.1", int(port))).close


def filtered():
    read, write = os.pipe()
    child = os.fork()
    if child == 0:
        allow = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000))
        call("prctl", PR_SET_SECCOMP, 2, struct.pack("HP", 1, ctypes.addressof(allow)))
        os.write(write, b".")
        signal.pause()
    os.close(write)
    assert os.read(read, 1)

    def release():
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)

    return release


def in_memory():
    program = os.memfd_create("sleep")
    with open("/bin/sleep", "rb") as file:
        os.write(program, file.read())
    os.symlink(f"/proc/self/fd/{program}", "/tmp/unforkable")
    child = subprocess.Popen(["/tmp/unforkable", "1h"], pass_fds=[program])
    return lambda: (child.kill(), child.wait())


class Holder:
    def __init__(self, kind, *args):
        self.release = globals()[kind](*args)

    def put(self, value):
        self.value = value
        if value == "release":
            self.release()

    def get(self):
        return self.value


call("prctl", PR_SET_NAME, b"unforkable")
serve(Holder(*sys.argv[1:]))
