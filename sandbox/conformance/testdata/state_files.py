import fcntl
import hashlib
import mmap
import os
import select
import sqlite3
import struct
from pathlib import Path

from native import call, equal, in_child, number

MIB = 1 << 20


def padded(value):
    return value.encode().ljust(64)


def text(data):
    return data[:64].decode().strip()


class DeletedFile:
    size = 24 * MIB

    def __init__(self):
        self.fd = self.open()
        body = os.urandom(self.size)
        equal(os.write(self.fd, padded("") + body), self.size + 64)
        self.digest = hashlib.md5(body).digest()

    def open(self):
        fd = os.open("/app/scratch", os.O_RDWR | os.O_CREAT)
        os.unlink("/app/scratch")
        return fd

    def put(self, value):
        os.pwrite(self.fd, padded(value), 0)
        os.lseek(self.fd, number(value), os.SEEK_SET)

    def get(self):
        value = text(os.pread(self.fd, 64, 0))
        equal(hashlib.md5(os.pread(self.fd, self.size + 1, 64)).digest(), self.digest)
        equal(os.lseek(self.fd, 0, os.SEEK_CUR), number(value))
        equal((os.fstat(self.fd).st_nlink, os.path.exists("/app/scratch")), (0, False))
        return value


class UnnamedFile(DeletedFile):
    size = 2 * MIB

    def open(self):
        return os.open("/tmp", os.O_RDWR | os.O_TMPFILE)


class Memfd(UnnamedFile):
    def open(self):
        return os.memfd_create("scratch")


class AppendLog:
    """Two descriptors take turns, so a write that is not at the end overwrites a line."""

    def __init__(self):
        self.fds = [os.open("/app/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for _ in range(2)]
        self.lines = []

    def put(self, value):
        for fd in self.fds:
            os.write(fd, f"{value}\n".encode())
            self.lines.append(value)

    def get(self):
        lines = Path("/app/log").read_text().splitlines()
        equal(lines, self.lines)
        return lines[-1]


class SharedFileMapping:
    """Writes go both ways between the mapping and the file, and are never synced."""

    path = Path("/app/mapped")

    def __init__(self):
        self.path.write_bytes(bytes(MIB))
        with self.path.open("r+b") as file:
            self.memory = mmap.mmap(file.fileno(), MIB)

    def put(self, value):
        self.memory[:64] = padded(value)
        with self.path.open("r+b") as file:
            file.seek(-64, os.SEEK_END)
            file.write(padded(value))

    def get(self):
        value = text(self.path.read_bytes())
        equal((text(self.memory), text(self.memory[-64:])), (value, value))
        return value


class DevShm(SharedFileMapping):
    path = Path("/dev/shm/mapped")

    def put(self, value):
        super().put(value)
        Path("/dev/shm/closed").write_text(value)

    def get(self):
        equal(sorted(os.listdir("/dev/shm")), ["closed", "mapped"])
        equal(Path("/dev/shm/closed").read_text(), super().get())
        return super().get()


class FileLocks:
    """Holds a lock of each kind. The locked byte stands for the value."""

    def __init__(self):
        self.fds = {kind: os.open(f"/app/{kind}", os.O_RDWR | os.O_CREAT) for kind in ("flock", "posix", "ofd")}
        fcntl.flock(self.fds["flock"], fcntl.LOCK_EX | fcntl.LOCK_NB)

    def put(self, value):
        self.value = value
        for kind, command in ("posix", fcntl.F_SETLK), ("ofd", fcntl.F_OFD_SETLK):
            fcntl.fcntl(self.fds[kind], command, struct.pack("hhlli4x", fcntl.F_UNLCK, 0, 0, 0, 0))
            fcntl.fcntl(self.fds[kind], command, struct.pack("hhlli4x", fcntl.F_WRLCK, 0, number(value), 1, 0))

    def rival(self):
        for kind in "posix", "ofd":
            question = struct.pack("hhlli4x", fcntl.F_WRLCK, 0, 0, 0, 0)
            answer = fcntl.fcntl(os.open(f"/app/{kind}", os.O_RDWR), fcntl.F_GETLK, question)
            equal((kind, *struct.unpack("hhlli4x", answer)[:4]), (kind, fcntl.F_WRLCK, 0, number(self.value), 1))
        try:
            fcntl.flock(os.open("/app/flock", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return self.value
        return "the flock is lost"

    def get(self):
        return in_child(self.rival)


class SQLiteWAL:
    """A snapshot finds commits in the log, and a write transaction open."""

    def __init__(self):
        self.writer = sqlite3.connect("/app/db", isolation_level=None)
        equal(self.writer.execute("pragma journal_mode = wal").fetchone(), ("wal",))
        self.writer.execute("pragma synchronous = off")
        self.writer.execute("create table t (value, filler)")
        self.reader = sqlite3.connect("/app/db")
        self.rows = 0

    def put(self, value):
        self.writer.execute("begin immediate")
        self.writer.executemany("insert into t values (?, randomblob(1000))", [(value,)] * 200)

    def get(self):
        equal(self.reader.execute("select count(*) from t").fetchall(), [(self.rows,)])
        self.writer.execute("commit")
        self.rows += 200
        equal(self.reader.execute("pragma integrity_check").fetchall(), [("ok",)])
        # Only a new process reads the index and the log afresh.
        query = "select count(*), value, max(rowid) from t"
        script = f"import sqlite3; print(*sqlite3.connect('/app/db').execute('{query}').fetchone())"
        with os.popen(f'/usr/bin/python3 -IS -c "{script}"') as answer:
            count, value, _ = answer.read().split()
        equal(int(count), self.rows)
        return value


class RenamedImageFolder:
    """Each value renames one more of the image's folders, and moves the earlier ones again."""

    def __init__(self):
        folders = [path for path in sorted(Path("/usr/include").iterdir()) if path.is_dir() and not path.is_symlink()]
        self.listings = {path: sorted(os.listdir(path)) for path in folders}
        self.moved = {}

    def put(self, value):
        fresh = list(self.listings)[len(self.moved)]
        for original, now in {**self.moved, fresh: fresh}.items():
            self.moved[original] = now.rename(f"/usr/moved,{original.name},{value}")

    def get(self):
        for original, listing in self.listings.items():
            equal(original.exists(), original not in self.moved)
            equal(sorted(os.listdir(self.moved.get(original, original))), listing)
        return "|".join({path.name.split(",")[2] for path in Path("/usr").glob("moved,*")})


class HardLinks:
    def __init__(self):
        os.mkdir("/app/other")
        Path("/app/first").touch()
        os.link("/app/first", "/app/other/second")

    def put(self, value):
        Path("/app/first").write_text(value)

    def get(self):
        assert os.path.samefile("/app/first", "/app/other/second"), "the links have come apart"
        equal(os.stat("/app/first").st_nlink, 2)
        return Path("/app/other/second").read_text()


class Inotify:
    """Watches a folder and a file. It must hear of its own changes, and of nobody else's."""

    modify, create = 0x2, 0x100

    def __init__(self):
        os.mkdir("/app/watched")
        Path("/app/file").touch()
        self.fd = call("inotify_init1", os.O_NONBLOCK)
        self.folder = call("inotify_add_watch", self.fd, b"/app/watched", self.create)
        self.file = call("inotify_add_watch", self.fd, b"/app/file", self.modify)

    def events(self):
        data = os.read(self.fd, 4096) if select.select([self.fd], [], [], 0)[0] else b""
        while data:
            watch, mask, _, size = struct.unpack_from("iIII", data)
            yield watch, mask, data[16 : 16 + size].rstrip(b"\0").decode()
            data = data[16 + size :]

    def change(self):
        Path("/app/watched", self.value).touch(exist_ok=False)
        with open("/app/file", "a") as file:
            file.write("x")

    def heard(self):
        equal(list(self.events()), [(self.folder, self.create, self.value), (self.file, self.modify, "")])
        return self.value

    def put(self, value):
        self.value = value

    def get(self):
        equal(list(self.events()), [])
        self.change()
        return self.heard()


class UnreadInotifyEvents(Inotify):
    def put(self, value):
        self.value = value
        self.change()

    def get(self):
        return self.heard()
