"""Holds something that cannot be forked, until its value is "release"."""

import os
import signal
import socket
import sys

from native import call
from protocol import serve

CLONE_NEWUSER, CLONE_NEWPID, PR_SET_NAME = 0x10000000, 0x20000000, 15


def connection(port):
    return socket.create_connection(("127.0.0.1", int(port))).close


def namespace():
    read, write = os.pipe()
    outer = os.fork()
    if outer == 0:
        call("unshare", CLONE_NEWUSER | CLONE_NEWPID)
        inner = os.fork()
        if inner == 0:
            signal.pause()
        os.write(write, str(inner).encode())
        os.wait()
        os._exit(0)
    os.close(write)
    inner = int(os.read(read, 16))

    def release():
        os.kill(inner, signal.SIGKILL)
        os.waitpid(outer, 0)

    return release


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
