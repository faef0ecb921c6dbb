"""Packaged MPI applications, with every peer killed in turn. scripts/test-mpi-apps runs this."""
import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

CONDA = Path(os.environ["WARMGRID_CONDA_MPICH"])
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]
PEERS = RANKS = 3
FARM = """
import random, time
from mpi4py import MPI
world, status = MPI.COMM_WORLD, MPI.Status()
if world.rank == 0:
    tasks, total = list(range(3000)), 0
    for _ in range(3000 + world.size - 1):
        total += world.recv(status=status)["value"]
        world.send(tasks.pop() if tasks else None, status.source)
    print("total", total)
else:
    world.send({"value": 0}, 0)
    while (task := world.recv(source=0)) is not None:
        start = time.time()
        value = sum(x for x in range(60000) if x % 97 == task % 97)
        world.send({"value": value, "took": time.time() - start, "luck": random.random(), "set": {"a", "b", "c"}}, 0)
"""


def run(words, folder=None):
    end = subprocess.run(words, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=600)
    assert end.returncode == 0, end.stdout[-2000:] + end.stderr[-2000:]
    return end.stdout


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WARMGRID_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    run(["warmgrid", "up", "--peers", str(PEERS), "--cpus", "1"])
    (tmp_path / "ours").mkdir()
    yield tmp_path / "ours"
    run(["warmgrid", "down"])


def peers():
    return json.loads(run(["warmgrid", "status", "--json"]))["peers"]


def has_ranks(count):
    return len(re.findall(r"/\.warmgrid/runner$", run(["ps", "-eo", "args"]), re.MULTILINE)) >= count


def compare(folder, launcher, command, result):
    """`result` takes the folder and the output of a run."""
    native = shutil.copytree(folder, folder.with_name("native"))
    start = time.monotonic()
    expected = result(native, run([*launcher, "-n", str(RANKS), *command], native))
    took = time.monotonic() - start
    out, err = folder.with_name("out"), folder.with_name("err")
    with out.open("w") as stdout, err.open("w") as stderr:
        job = subprocess.Popen(["warmgrid", "mpirun", "--resilient", "-n", str(RANKS), *command], cwd=folder,
                               stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
    try:
        for peer in range(PEERS):
            while job.poll() is None and not has_ranks(RANKS - 1):
                time.sleep(0.1)
            time.sleep(1 + min(took / 8, 0.5))
            assert job.poll() is None, "it ended before every peer was killed: " + err.read_text()
            os.kill(peers()[peer]["pid"], signal.SIGKILL)
            run(["warmgrid", "up"])
        assert job.wait(600) == 0, err.read_text()
    finally:
        job.kill()
    assert err.read_text().count("is lost") >= RANKS - 1, err.read_text()
    assert expected and result(folder, out.read_text()) == expected


def lines(pattern):
    return lambda _, out: re.findall(pattern, out, re.MULTILINE)


def test_lammps(folder):
    melt = Path("/usr/share/lammps/examples/melt/in.melt").read_text()
    (folder / "in.melt").write_text(re.sub(r"run\s+250", "run 6000\nwrite_restart all.mpiio", melt))
    compare(folder, OPEN_MPI, ["lmp", "-in", "in.melt"], lines(r"^ +\d+ +[-\d. e]+$"))


def test_mpi4py_on_open_mpi(folder):
    (folder / "farm.py").write_text(FARM)
    compare(folder, OPEN_MPI, ["/usr/bin/python3", "farm.py"], lines("total .*"))


def test_mpi4py_on_condas_mpich(folder):
    (folder / "farm.py").write_text(FARM)
    compare(folder, [CONDA / "bin/mpiexec"], [CONDA / "bin/python", "farm.py"], lines("total .*"))


def test_quantum_espresso(folder):
    potential = Path("/usr/share/doc/quantum-espresso/examples/EPW/sic/pp/Si.pz-vbc.UPF.gz")
    (folder / "Si.UPF").write_bytes(gzip.decompress(potential.read_bytes()))
    (folder / "si.in").write_text(
        "&control\npseudo_dir='.', outdir='out'\n/\n&system\nibrav=2, celldm(1)=10.2, nat=2, ntyp=1, ecutwfc=60\n/\n"
        "&electrons\nconv_thr=1d-12\n/\nATOMIC_SPECIES\nSi 28.086 Si.UPF\nATOMIC_POSITIONS alat\nSi 0 0 0\n"
        "Si 0.25 0.25 0.25\nK_POINTS automatic\n8 8 8 1 1 1\n")
    compare(folder, OPEN_MPI, ["pw.x", "-in", "si.in"], lines("^!.*total energy.*"))


def test_gromacs(folder):
    (folder / "water.top").write_text('#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spc.itp"\n'
                                      "[ system ]\nwater\n[ molecules ]\n")
    (folder / "run.mdp").write_text("nsteps = 2500\ndt = 0.002\ncoulombtype = PME\nrcoulomb = 0.9\nrvdw = 0.9\n")
    run(["gmx", "solvate", "-box", "3.72412", "3.72412", "1.86206", "-p", "water.top", "-o", "water.gro"], folder)
    run(["gmx", "grompp", "-f", "run.mdp", "-c", "water.gro", "-p", "water.top", "-maxwarn", "2"], folder)
    compare(folder, OPEN_MPI,
            ["env", "GMX_DD_RECORD_LOAD=0", "gmx_mpi", "mdrun", "-reprod", "-dlb", "no", "-notunepme"],
            lambda place, _: (place / "confout.gro").read_text())


def test_phyml(folder):
    shutil.copy("/usr/share/doc/phyml/examples/nucleic", folder)
    compare(folder, OPEN_MPI, ["phyml-mpi", "-i", "nucleic", "-b", "24", "--r_seed", "1", "-o", "lr"],
            lambda place, _: (place / "nucleic_phyml_tree.txt").read_text())


@pytest.mark.parametrize("shape", [[], ["-ppn", "2"]])
def test_condas_mpich_as_a_batch_job(folder, shape):
    (folder / "sum.py").write_text("from mpi4py import MPI\nw = MPI.COMM_WORLD\n"
                                   "s = w.allreduce(len(w.bcast(b'x' * 9**7)))\n"
                                   "w.rank or print(s)\n")
    run(["warmgrid", "down"])
    shutil.rmtree(os.environ["WARMGRID_HOME"])
    run(["warmgrid", "up", "--peers", "2", "--cpus", "2"])
    ranks = 4 if shape else 2
    out = run(["warmgrid", "mpirun", "-n", str(ranks), *shape, CONDA / "bin/python", "sum.py"], folder)
    assert out == f"{ranks * 9**7}\n"
