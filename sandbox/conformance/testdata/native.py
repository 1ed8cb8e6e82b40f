"""Calls that Python's library lacks, and other shared helpers."""

import ctypes
import os
import zlib

libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = libc.sem_open.restype = ctypes.c_void_p


def call(name, *args):
    result = getattr(libc, name)(*args)
    if result in (-1, None, ctypes.c_void_p(-1).value):
        raise OSError(ctypes.get_errno(), name + ": " + os.strerror(ctypes.get_errno()))
    return result


def number(value):
    """Stands for a value, from 1 to 250, in state that cannot hold text."""
    return zlib.crc32(value.encode()) % 250 + 1


def equal(got, want):
    assert got == want, f"got {got!r:.200}, want {want!r:.200}"


def in_child(function):
    """Returns the text that a function returns in a new process."""
    read, write = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.write(write, function().encode())
        except BaseException as error:
            os.write(write, repr(error).encode())
        finally:
            os._exit(0)
    os.close(write)
    with open(read) as answer:
        text = answer.read()
    equal(os.waitpid(pid, 0), (pid, 0))
    return text
