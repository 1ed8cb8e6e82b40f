"""Keeps a value in the kind of state that argv[1] names. The classes are in the state_* modules."""

import sys

import state_files
import state_ipc
import state_processes
from protocol import serve

if __name__ == "__main__":
    kinds = {**vars(state_files), **vars(state_ipc), **vars(state_processes)}
    serve(kinds[sys.argv[1]]())
