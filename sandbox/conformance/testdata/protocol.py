"""What every workload here speaks: it holds one value, and trades it for each line of its input."""

import glob
import os
import sys


def serve(state):
    state.put("start")
    top = sorted(os.listdir("/"))
    print("ready", flush=True)
    for line in sys.stdin:
        assert sorted(os.listdir("/")) == top, os.listdir("/")
        # CRIU restores deleted files through names of its own.
        litter = [glob.glob(f"{d}/{name}") for d in ("/app", "/tmp", "/dev/shm") for name in ("*.ghost", "link_remap*")]
        assert not any(litter), litter
        old = state.get()
        state.put(line.strip())
        print("was", old, flush=True)
