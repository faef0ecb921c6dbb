"""The user's own interpreter, packages and programs, on peers that have none."""
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

from pools import VOLUNTEER, eventually, rot, size_of_app

PYTHON = [os.path.realpath(sys.executable), os.path.dirname(os.__file__), "/usr/lib/python3"]
VERSION = """
import warmgrid
def version(shard):
    import lab
    return lab.VERSION
with warmgrid.connect({}) as grid:
    print(*set(grid.dataset("fruit").map(version, timeout=120)))
"""


class Venv:
    """It has a package `lab`, and no NumPy."""

    def __init__(self, folder, user):
        self.folder, self.user = folder, user
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        [self.packages] = folder.glob("lib/*/site-packages")
        shutil.copytree(cloudpickle.__path__[0], self.packages / "cloudpickle")
        self.install("lab", "1.0")

    def install(self, name, version, **files):
        for old in self.packages.glob(f"{name}-*.dist-info"):
            old.rmdir()
        (self.packages / f"{name}-{version}.dist-info").mkdir()
        (self.packages / name).mkdir(exist_ok=True)
        for file, content in {"__init__.py": f"VERSION = {version!r}  # of lab\n".encode(), **files}.items():
            (self.packages / name / file).write_bytes(content)

    def attempt(self, script):
        return self.user.attempt("-B", "-c", script, program=self.folder / "bin/python", seconds=150,
                                 PYTHONPATH=os.environ["PYTHONPATH"])

    def run(self, script):
        end = self.attempt(script)
        assert end.returncode == 0, end.stderr
        return end.stdout


@pytest.fixture
def venv(pool):
    if subprocess.run(["bwrap", "--unshare-all", "--dev-bind", "/", "/", "true"]).returncode != 0:
        pytest.skip("bubblewrap does not work here")
    return Venv(pool.top / "venv", pool)


@pytest.fixture
def bare(pool, venv):
    """A peer that can see no Python."""
    process = pool.join("ann", lacks=[*PYTHON, venv.folder])
    pool.put("fruit", shards=4)
    return process


def traffic(pool):
    counts = pool.json("status")["coordinator"]
    return counts["bytes_received"], counts["bytes_sent"]


def test_an_environment_leaves_the_driver_and_the_origin_once_and_a_new_package_moves_alone(pool, venv):
    for name in "ann", "bob", "cy":
        pool.join(name, lacks=[*PYTHON, venv.folder])
    pool.put("fruit", "--replicas", 3, shards=4)
    assert venv.run(VERSION.format("")) == "1.0\n"

    def parts(name):
        return {file.name for file in (pool.top / name / "home/peer/environment-parts").glob("*")}

    eventually(lambda: parts("ann") == parts("bob") == parts("cy"), "every peer has it", 60)
    received, sent = traffic(pool)
    assert received > 5e6 and sent < 2 * received
    assert venv.run(VERSION.format("")) == "1.0\n"
    received, earlier = traffic(pool)[0], received
    assert received - earlier < size_of_app("python") + 0.39e6

    venv.install("lab", "2.0", weights=random.Random(1).randbytes(2_000_000))
    assert venv.run(VERSION.format("")) == "2.0\n"
    assert 2e6 < traffic(pool)[0] - received - size_of_app("python") < 3e6


def test_secrets_in_an_environment_stay(pool, venv, bare):
    venv.install("lab", "1.0", **{".token": b"hunter2", "user.key": b"hunter2", "private.log": b"hunter2",
                                  "joining.txt": b"hunter2 " + pool.run("invite", "user").encode()})
    (venv.folder / "lib/.warmgridignore").write_text("*.log\n")
    (venv.folder / "pip.conf").write_text("index-url = https://me:hunter2@example.org\n")
    (venv.folder / "notes.txt").write_text("hunter2")
    (venv.packages / "outside").symlink_to(pool.folder / pool.write("diary", b"hunter2"))
    with (venv.folder / "bin/activate").open("a") as script:
        script.write("export LAB_TOKEN=hunter2\nexport LAB_COLOUR=red\n")
    end = venv.attempt(VERSION.format(""))
    assert end.stdout == "1.0\n" and all(word in end.stderr for word in ("LAB_TOKEN", "joining.txt", "diary"))
    stored = b"".join(file.read_bytes() for file in (pool.top / "ann/home/peer/environments").glob("*/*"))
    assert b"LAB_COLOUR=red" in stored and b"hunter2" not in stored


def test_an_editable_install_keeps_back_what_its_project_lists(pool, venv, bare):
    project = pool.top / "project"
    (project / "src/tool").mkdir(parents=True)
    for name, text in {".warmgridignore": "keys.json", "src/tool/__init__.py": "", "src/tool/keys.json": ""}.items():
        (project / name).write_text(text)
    (venv.packages / "tool.pth").write_text(f"{project}/src")
    assert pool.script(f"{venv.folder}/bin/python -Bc 'import tool'; ls {project}/src/tool") == ["__init__.py"]


def test_an_installed_module_is_sent_again_after_a_reload(pool, venv, bare):
    assert venv.run("""if True:
        import importlib, pathlib, lab, warmgrid
        data, source = warmgrid.connect().dataset("fruit"), pathlib.Path(lab.__file__)
        print(*data.map(lambda shard: lab.VERSION, shards=[0]))
        source.write_text("VERSION = 'edited'")
        importlib.reload(lab)
        print(*data.map(lambda shard: lab.VERSION, shards=[0]))""") == "1.0\nedited\n"


def test_an_environment_counts_against_the_owners_disk(pool, venv):
    pool.join("ann", preferences=VOLUNTEER + 'disk = "20MiB"\n')
    pool.put("fruit")
    end = venv.attempt(VERSION.format(""))
    assert end.returncode == 1 and "its owner's disk budget leaves" in end.stderr
    assert not list((pool.top / "ann/home/peer").glob("environments/*"))


def test_a_damaged_layer_is_fetched_again(pool, venv, bare):
    assert venv.run(VERSION.format("")) == "1.0\n"
    source = b"VERSION = '1.0"
    [file] = [file for file in (pool.top / "ann/home/peer/environments").glob("*/*")
              if file.read_bytes().startswith(source + b"'  # of lab")]
    rot(file.parent, source)
    pool.put("more")
    assert venv.run(VERSION.format("").replace("fruit", "more")) == "1.0\n"


def test_a_peers_own_python_is_used_only_with_the_drivers_versions(pool, venv):
    pool.join("ann")
    pool.put("fruit")
    script = """if True:
        import warmgrid
        def dimensions(shard):
            import numpy
            return numpy.ndim(1)
        print(warmgrid.connect(env="peer").dataset("fruit").map(dimensions))"""
    assert venv.run(script) == "[0]\n"
    venv.install("numpy", "99.0")
    assert "and the driver has 99.0" in venv.attempt(script).stderr


def test_an_object_comes_back_only_from_a_trusted_peer(pool, venv, bare):
    script = """if True:
        import fractions, warmgrid
        with warmgrid.connect() as grid:
            print(grid.dataset("fruit").map(lambda shard: fractions.Fraction(1, 3), shards=[0])[0])
            print(len(grid.executor().submit(lambda: (fractions.Fraction(), bytes(100_000))).result()))"""
    for tried in script, script.replace("print(grid.dataset", "# "):
        end = venv.attempt(tried)
        assert end.stdout == "" and "warmgrid peer trust" in end.stderr
    pool.run("peer", "trust", "ann")
    assert venv.run(script) == "1/3\n2\n"


def test_a_job_and_exec_get_the_submitters_python(pool, venv, bare):
    path = f"{venv.folder}/bin:/usr/bin:/bin"
    pool.write("count.py", b"#!/usr/bin/env python\nimport lab, sys\nprint(lab.VERSION, len(sys.stdin.readlines()))\n")
    (pool.folder / "count.py").chmod(0o755)
    for command in "python count.py", "./count.py", "bash -c 'time python3 count.py' 2>/dev/null":
        pool.submit(f"seq 3 | {command} | awk '{{print $1, $2}}'", "--wait", "-o", "out", PATH=path)
        assert pool.read("out") == b"1.0 3\n", command
    assert pool.script(f"source {venv.folder}/bin/activate; seq 2 | python count.py") == ["1.0 2"]
    for way in ("V={}; . $V/bin/activate; python", "export PATH={}/bin:$PATH; python", "V={}; ${{V}}/bin/python"):
        assert pool.script(way.format(venv.folder) + " count.py </dev/null") == ["1.0 0"], way
    pool.put("fruit")
    for command in ["python", "count.py"], ["./count.py"]:
        assert pool.run("exec", "fruit", "--", *command, PATH=path) == "1.0 1000\n"


def test_a_venv_within_the_jobs_folder_or_behind_a_link_is_found(pool):
    pool.join("ann", lacks=PYTHON)
    Venv(pool.folder / ".venv", pool)
    Venv(pool.folder / "plain", pool)
    assert pool.script("source plain/bin/activate; python -c 'import lab; print(3)'") == ["3"]
    assert not list(pool.folder.rglob("*.job-*"))
    assert pool.script(".venv/bin/python -c 'import lab; print(lab.VERSION)' | tee made") == ["1.0"]
    assert pool.read("made") == b"1.0\n"
    link = pool.top / "linked"
    link.symlink_to(pool.folder.parent)
    pool.submit(f"{link}/work/.venv/bin/python -c 'import lab; print(2)'; ls ~ >/dev/null", "--wait", "-o", "out",
                HOME=link / "home")
    assert pool.read("out") == b"2\n"


def test_a_system_program_that_the_peer_lacks_goes_along(pool, venv):
    pool.join("ann", lacks=[Path(shutil.which("hmmsearch")).resolve()])
    pool.put("fruit")
    assert "HMMER" in pool.script("hmmsearch -h | grep HMMER")[0]
    assert "HMMER" in pool.run("exec", "fruit", "--", "sh", "-c", "hmmsearch -h | sort")
