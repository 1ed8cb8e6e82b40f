"""Prints what its hook has heard. argv[1] names a callback that misbehaves, and argv[2] says how."""

import sys
import threading

sys.path.append("/reseed")
import lfbatch_hook  # noqa: E402

heard = []


def callback(name):
    def hear(*args):
        heard.append(" ".join([name, *map(str, args)]))
        if sys.argv[1:] == [name, "hangs"]:
            threading.Event().wait()
        if sys.argv[1:] == [name, "raises"]:
            raise RuntimeError("the buffers\nare full")

    return hear


lfbatch_hook.listen("/tmp/hook.sock", **{name: callback(name) for name in ("quiesce", "resume", "reseed")})
print("ready", flush=True)
for _ in sys.stdin:
    print("was", ", ".join(heard), flush=True)
