"""Coordinators on PCs of their own, which are network namespaces. Run it under `unshare --map-root-user --net`.

FAILOVER_REPEATS says how often the leader meets each fault.
"""
import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import operations
from pools import PROGRAMS, ROWS, Member, a_row_of, eventually, files_with, rot, rows_of

REPEATS = int(os.environ.get("FAILOVER_REPEATS", 1))


def ip(words, launcher=()):
    subprocess.run([*launcher, "ip", *words.split()], check=True)


@pytest.fixture(scope="module", autouse=True)
def switch():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("en", "eth", "wl"))] == [], __doc__
    for words in "link set lo up", "link add lan up type bridge", "address add 10.0.0.254/24 dev lan":
        ip(words)


class Pc(Member):
    numbers = itertools.count(1)

    def __init__(self, pool, name):
        super().__init__(pool.top / name)
        self.pool, self.name, self.data = pool, name, self.home / "grid/coordinator"
        holder = pool.enter_context(subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"],
                                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        holder.stdout.readline()
        number = next(self.numbers)
        self.address, self.cable = f"10.0.0.{number}", f"cable{number}"
        self.launcher = ["nsenter", f"--target={holder.pid}", "--net"]
        ip(f"link add {self.cable} up master lan type veth peer name eth0 netns {holder.pid}")
        for words in "link set lo up", "link set eth0 up", f"address add {self.address}/24 dev eth0":
            ip(words, self.launcher)
        pool.callback(self.attempt, "down")

    def join(self, *flags):
        invitation = self.pool.run("invite", "coordinator", *flags).strip()
        self.run("coordinator", "join", invitation, self.address, "--name", self.name)

    def signal(self, number):
        pid = int((self.data / "role").read_text().split()[0])
        for each in *Path(f"/proc/{pid}/task/{pid}/children").read_text().split(), pid:
            os.kill(int(each), number)

    @contextlib.contextmanager
    def killed(self):
        self.signal(signal.SIGKILL)
        yield
        self.run("up")

    @contextlib.contextmanager
    def frozen(self):
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)

    @contextlib.contextmanager
    def cut_off(self):
        ip(f"link set {self.cable} nomaster")
        yield
        ip(f"link set {self.cable} master lan")

    @contextlib.contextmanager
    def wiped(self):
        self.signal(signal.SIGKILL)
        yield
        shutil.rmtree(self.home)
        self.home.mkdir()
        self.join()


def found(pool, *others):
    """The pool's own home is an admin's on another PC. `others` has the flags of their invitations."""
    pcs = [Pc(pool, name) for name in ("coordinator", "second", "third")[:len(others) + 1]]
    pcs[0].run("init", pcs[0].address)
    shutil.copytree(pcs[0].home / "keys", pool.home / "keys")
    pool.join("ann", 3)
    pool.put("fruit", shards=4)
    for pc, flags in zip(pcs[1:], others):
        pc.join(*flags)
    await_all(pool, len(pcs))
    return {pc.name: pc for pc in pcs}


def coordinators(pool):
    end = pool.attempt("status", "--json")
    return json.loads(end.stdout)["coordinators"] if end.returncode == 0 else []


def leader(pool):
    return next((each["name"] for each in coordinators(pool) if each["role"] == "leader"), None)


def await_all(pool, count):
    eventually(lambda: [each["state"] in ("up to date", "voting") for each in coordinators(pool)] == [True] * count,
               "all are up to date", 60)


def test_work_goes_on_whatever_befalls_the_leader(site):
    pcs = found(site, [], [])
    site.join("bob", 3)
    eventually(lambda: site.datasets()["fruit"]["min_replicas"] == 2, "both peers have the shards")
    search = [PROGRAMS.parent / "examples/mpi-search", "1", "20000"]
    native = site.run("-n", 2, *search, program="/usr/bin/mpiexec.mpich")
    fruit = {file: file.stat().st_ino for name in ("ann", "bob") for file in files_with(site.shards_of(name), b"fruit")}
    is_over, rounds = threading.Event(), [time.monotonic()]

    def do_round(_):
        assert sum(data.map(operations.count)) == ROWS
        rounds.append(time.monotonic())

    def do_array(number):
        site.run("sbatch", "--wait", "--array=1-3", "-o", f"out-{number}-%a", "--wrap", "sleep 1; echo done")

    def do_mpi(_):
        """It may last through all the faults, which leave the grid a fifth of the time."""
        start = time.monotonic()
        assert site.run("mpirun", "--resilient", "-n", 2, *search, seconds=90 + 30 * REPEATS) == native
        print(f"an MPI job took {time.monotonic() - start:.0f} s")

    def repeat(work, pause):
        for number in itertools.count():
            if is_over.wait(pause):
                return number
            work(number)

    def pause_since(start):
        done = len(rounds)
        eventually(lambda: len(rounds) > done + 1, "rounds go on")
        return max(after - before for before, after in itertools.pairwise(rounds[start - 1:]))

    with site.connect() as grid, ThreadPoolExecutor(5) as threads:
        data = grid.dataset("fruit")
        state = data.state()
        works = [threads.submit(repeat, work, pause) for work, pause in [
            (do_round, 0.01), (lambda _: state.update(operations.add_count), 0.02),
            (lambda number: site.put(f"put{number}"), 0.5), (do_array, 0.1), (do_mpi, 0.1)]]
        try:
            eventually(lambda: len(rounds) > 20, "rounds run")
            for fault in [Pc.killed, Pc.frozen, Pc.cut_off, Pc.wiped] * REPEATS:
                old, start = leader(site), len(rounds)
                with fault(pcs[old]):
                    eventually(lambda: leader(site) not in (old, None), "another leads", 60)
                await_all(site, 3)
                print(f"{fault.__name__}: rounds paused for {pause_since(start):.2f} s")
            for name in pcs:
                if name != leader(site):
                    start = len(rounds)
                    site.run("coordinator", "hand-over", name)
                    print(f"handed over: rounds paused for {pause_since(start):.2f} s")
                    await_all(site, 3)
        finally:
            is_over.set()
        _, updates, puts, arrays, mpi_jobs = (work.result() for work in works)
        assert state.updates == updates and sum(state.map(operations.value)) == updates * ROWS
    assert all(site.get(f"put{number}") == rows_of(f"put{number}") for number in range(puts))
    assert [file.read_text() for file in site.folder.glob("out-*")] == ["done\n"] * 3 * arrays
    assert [job["state"] for job in site.json("job", "ls", "--all")] == ["COMPLETED"] * 3 * arrays
    assert min(updates, puts, arrays, mpi_jobs) > 0
    assert all(file.stat().st_ino == inode for file, inode in fruit.items())


def test_a_witness_breaks_the_tie_and_keys_survive(site):
    first, second, witness = found(site, [], ["--witness"]).values()
    bob, cy = site.user("bob"), site.user("cy")
    site.run("keys", "revoke", "bob")
    assert {file.name for file in witness.data.iterdir()}.isdisjoint({"blobs", "catalog.lmdb"})
    with first.killed():
        eventually(lambda: leader(site) == "second", "the standby leads")
        assert "revoked" in bob.refusal("ls") and cy.json("status")["peers"]
        assert "the standby coordinator is out of reach" in site.attempt("doctor").stderr
        assert 'warmgrid_coordinator_reachable{coordinator="coordinator"} 0' in site.run("metrics")
        site.put("late")
        with witness.killed():
            eventually(lambda: "majority" in site.attempt("ls").stderr, "it says why it waits", 60)
    await_all(site, 3)
    assert files_with(first.data / "blobs", a_row_of("late"))
    assert "witness" in site.refusal("coordinator", "hand-over", "third")
    for name in "third", "coordinator":
        site.run("coordinator", "remove", name)
    eventually(lambda: not (second.data / "cluster").exists(), "the last one does without etcd")
    assert site.get("late") == rows_of("late")


def test_damage_is_mended_and_the_last_one_alive_recovers(site):
    first, second, third = found(site, [], []).values()
    with second.killed():
        (second.data / "catalog.lmdb").write_bytes(b"damaged" * 4000)
    await_all(site, 3)
    site.run("keys", "revoke", "ann")
    rot(first.data / "blobs", a_row_of("fruit"))
    eventually(lambda: site.attempt("get", "fruit", "-o", "-").stdout.encode() == rows_of("fruit"), "it is mended")
    assert "not lost" in second.refusal("coordinator", "recover")
    site.join("bob")
    site.put("late")
    for pc in first, third:
        pc.signal(signal.SIGKILL)
    eventually(lambda: second.attempt("coordinator", "recover").returncode == 0, "it recovers")
    assert site.get("late") == rows_of("late") and site.get("fruit") == rows_of("fruit")


def test_a_local_grid_gains_and_loses_standbys(site):
    site.callback(site.run, "down")
    site.run("up", "--peers", 1)
    site.put("fruit")
    site.run("up", "--coordinators", 3)
    before = coordinators(site)
    assert [each["lag"] for each in before] == [0, 0, 0]
    os.kill(next(each["pid"] for each in before if each["role"] == "leader"), signal.SIGKILL)
    assert site.run("exec", "fruit", "--reduce", "sum", "--", "wc", "-l") == f"{ROWS}\n"
    site.put("late")
    site.restart()
    site.run("up", "--coordinators", 1)
    assert [each["role"] for each in coordinators(site)] == ["leader"] and site.get("late") == rows_of("late")


def test_a_catalog_that_is_put_back_gives_way_to_the_later_ones(site):
    pcs = found(site, [], [])
    first = pcs[leader(site)]
    older = (first.data / "catalog.lmdb").read_bytes()
    site.put("late")
    others = [pc for pc in pcs.values() if pc is not first]
    for pc in others:
        pc.signal(signal.SIGSTOP)
    with first.killed():
        (first.data / "catalog.lmdb").write_bytes(older)
        for pc in others:
            pc.signal(signal.SIGCONT)
    await_all(site, 3)
    assert site.get("late") == rows_of("late")


def test_a_catalog_that_is_put_back_does_not_lead_with_the_witness_alone(site):
    first, second, _ = found(site, [], ["--witness"]).values()
    older = (first.data / "catalog.lmdb").read_bytes()
    site.put("late")
    with second.frozen():
        site.put("later")
        first.signal(signal.SIGKILL)
        (first.data / "catalog.lmdb").write_bytes(older)
        assert "the latest data are out of reach" in first.refusal("up")
        assert "must catch up" in (first.data / "log").read_text()
    first.run("down")
    eventually(lambda: second.attempt("coordinator", "recover").returncode == 0, "the standby recovers")
    assert site.get("late") == rows_of("late")
