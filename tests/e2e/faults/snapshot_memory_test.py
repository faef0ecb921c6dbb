"""Snapshots of a worker that keeps changing all its memory, within its owner's limit. TABLE_MIB gives its size."""
import contextlib
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pools import PROGRAMS, VOLUNTEER, eventually

TABLE_MIB = int(os.environ.get("TABLE_MIB", 192))
STEADY = PROGRAMS.parent / "tests/bin/steady_program"


def descendants(pid):
    children = [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    return children + [each for child in children for each in descendants(child)]


def mebibytes_below(pid):
    """Pages that processes share count once, since all are listed before any is measured. 0 if one ends meanwhile."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        text = "".join(Path(f"/proc/{each}/smaps_rollup").read_text() for each in descendants(pid))
        return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text))) / 1024
    return 0


@pytest.mark.parametrize("tables", [1.5, 5])
def test_snapshots_keep_to_the_owners_limit(pool, tables):
    limit = int(tables * TABLE_MIB)
    preferences = VOLUNTEER + f'memory_in_use = "{limit}MiB"\nmemory_idle = "{limit}MiB"\n'
    peers = {name: pool.join(name, 1, preferences) for name in ("ann", "bob", "cy")}
    is_over = threading.Event()

    def peak():
        most = 0
        while not is_over.wait(0.05):
            most = max(most, *(mebibytes_below(peer.pid) for peer in peers.values()))
        return most

    with ThreadPoolExecutor(2) as threads:
        measured = threads.submit(peak)
        job = threads.submit(pool.attempt, "mpirun", "--resilient", "--snapshot-every", "1s", "-n", 2,
                             STEADY, TABLE_MIB, 0, "all", seconds=300)
        try:
            worker = eventually(lambda: re.search(r"(ann|bob|cy) +snapshots [1-9]", pool.run("job", "ls")),
                                "the worker has a snapshot", 200)
            peers[worker[1]].kill()
        finally:
            pool.write("go", b"")
            job.add_done_callback(lambda _: is_over.set())
    end = job.result()
    assert end.returncode == 0 and "it resumes from its snapshot" in end.stderr, end.stderr
    assert end.stderr.count("is lost") == 1, end.stderr
    rounds = end.stdout.split()[0]
    assert end.stdout == pool.run("-n", 2, STEADY, TABLE_MIB, rounds, "all", program="/usr/bin/mpiexec.mpich")
    print(f"a table of {TABLE_MIB} MiB, a limit of {limit} MiB: at most {measured.result():.0f} MiB")
    assert TABLE_MIB < measured.result() < limit
