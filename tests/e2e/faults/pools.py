"""A real pool on loopback with its users and joined peers, and ways to damage its files."""
import contextlib
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import operations
import warmgrid

PROGRAMS = Path(warmgrid.__file__).parents[2] / "bin"
PATH = f"/usr/bin:/bin:{PROGRAMS.parent}/tools/usr/bin"
ROWS = 1000
VOLUNTEER = 'pause_above_cpu = "100%"\non_battery = true\n'


def size_of_app(name):
    """It is many times larger under a sanitizer."""
    return (PROGRAMS.parent / "libexec/warmgrid" / name).stat().st_size


def rows_of(name):
    """Each row has one apple, and is in no other dataset."""
    return "".join(f"{name} {row:04} apple\n" for row in range(ROWS)).encode()


def a_row_of(name):
    return rows_of(name).splitlines()[7]


def eventually(condition, what, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s until {what}"
        time.sleep(0.05)
    return result


def content_of(file):
    """Empty while there is no such file."""
    with contextlib.suppress(FileNotFoundError):
        return file.read_bytes()
    return b""


def files_with(folder, content):
    return [file for file in folder.iterdir()
            if file.is_file() and file.suffix != ".draft" and content in content_of(file)]


def rot(folder, content, keep_time=True):
    """Flips a bit of `content`'s last byte, in place, in the one file that has it. Returns what it has become."""
    [file] = files_with(folder, content)
    before = file.stat()
    spoilt = content[:-1] + bytes([content[-1] ^ 1])
    file.chmod(before.st_mode | 0o200)
    with file.open("r+b") as stream:
        stream.seek(stream.read().index(content))
        stream.write(spoilt)
    file.chmod(before.st_mode)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if keep_time else 10**9)))
    return spoilt


def free_ports():
    """The first of two. They are below those that the system gives out, and apart from another test's."""
    def is_free(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    start = 10_000 + os.getpid() % 1000 * 20
    return next(port for port in range(start, 32_000, 2) if is_free(port) and is_free(port + 1))


class Member:
    """Someone with a home for their keys, and a folder in which they type commands."""

    def __init__(self, top):
        self.home, self.folder = top / "home", top / "work"
        self.home.mkdir(parents=True)
        self.folder.mkdir()
        self.launcher = []

    def start(self, *words, program="warmgrid", output=subprocess.PIPE, **variables):
        environment = {"PATH": PATH, "HOME": self.home, "WARMGRID_HOME": self.home, "LANG": "C.UTF-8"}
        return subprocess.Popen([*self.launcher, PROGRAMS / program, *map(str, words)], cwd=self.folder, text=True,
                                env=environment | variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def attempt(self, *words, seconds=60, **options):
        with self.start(*words, **options) as process:
            try:
                out, errors = process.communicate(timeout=seconds)
            finally:
                process.kill()
        return subprocess.CompletedProcess(words, process.returncode, out, errors)

    def run(self, *words, **options):
        end = self.attempt(*words, **options)
        assert end.returncode == 0, end.stderr
        return end.stdout

    def refusal(self, *words):
        end = self.attempt(*words)
        assert end.returncode != 0, f"{words} succeeded"
        return end.stderr

    def json(self, *words):
        return json.loads(self.run(*words, "--json"))

    def connect(self):
        return warmgrid.connect(home=self.home, env="peer", modules=[operations])

    def peers(self):
        return {peer["name"]: peer for peer in self.json("status")["peers"]}

    def datasets(self):
        return {dataset["name"]: dataset for dataset in self.json("ls")}

    def write(self, name, content):
        (self.folder / name).write_bytes(content)
        return name

    def read(self, name):
        return content_of(self.folder / name)

    def put(self, name, *flags, shards=1):
        rows = rows_of(name)
        size = len(rows) // shards
        self.run("put", name, self.write(f"{name}.txt", rows), "--format", "lines", "--shard-size", size, *flags)

    def get(self, name):
        return self.run("get", name, "-o", "-").encode()

    def submit(self, command, *flags, **variables):
        return int(self.run("sbatch", "--parsable", *flags, "--wrap", command, **variables))

    def script(self, text, *flags):
        """Runs a job to its end, and returns the lines of its output."""
        file = self.write("job.sh", f"#!/bin/bash\n{text}\n".encode())
        end = self.attempt("sbatch", "--wait", "-o", "out", *flags, file, seconds=120)
        assert end.returncode == 0, end.stderr + self.read("out").decode()
        # Open MPI warns whenever its launch agent has started before the parent's own setpgid.
        return [line for line in self.read("out").decode().splitlines() if "plm:rsh: Warning: setpgid" not in line]

    def job(self, number):
        return next(job for job in self.json("job", "ls", "--all") if job["id"] == number)

    def await_jobs(self, seconds=20):
        eventually(lambda: not self.json("job", "ls"), "the jobs' files are back", seconds)


class Pool(Member, contextlib.ExitStack):
    """The founder, who is also the admin. Whatever was started ends with the `with` block."""

    def __init__(self, top):
        Member.__init__(self, top / "first")
        contextlib.ExitStack.__init__(self)
        self.top = top
        self.coordinator = self.home / "grid/coordinator"
        self.local_peer = self.home / "grid/peer-1"
        self.callback(self.end_helpers)

    def end_helpers(self):
        """They would wait days for the coordinator. Each ends with this file, once it is too idle to make it again."""
        for name in self.top.glob("*/home/job-helper/name"):
            name.unlink()

    def found(self):
        self.callback(self.run, "down")
        self.run("init", f"127.0.0.1:{free_ports()}")

    def user(self, name):
        user = Member(self.top / name)
        user.run("login", self.run("invite", "user").strip(), "--name", name)
        return user

    def join(self, name, cpus=1, preferences=None, lacks=(), flags=()):
        """Returns the peer's process. With `preferences` it is a volunteer's, and yields to its owner.

        Its PC has nothing in the files and folders that it `lacks`.
        """
        owner = Member(self.top / name)
        owner.run("join", self.run("invite", "peer").strip(), "--name", name, program="warmgrid-peer")
        if preferences:
            (owner.home / "peer/preferences.toml").write_text(preferences)
        if lacks:
            covers = (["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", "/dev/null", path] for path in lacks)
            owner.launcher = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", *sum(covers, [])]
        process = self.enter_context(owner.start(
            "run", *([] if preferences else ["--dedicated"]), "--cpus", cpus, "--machine", name, *flags,
            "--listen", "127.0.0.1:0", "--log", owner.home / "log", program="warmgrid-peer", output=subprocess.DEVNULL))
        self.callback(process.kill)
        eventually(lambda: self.peers().get(name, {}).get("state") == "ready", f"{name} is ready")
        return process

    def shards_of(self, name):
        return self.top / name / "home/peer/shards"

    def restart(self, **variables):
        self.run("down")
        self.run("up", **variables)
