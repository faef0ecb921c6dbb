import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build():
    return Path(os.environ["WARMGRID_BUILD"])


@pytest.fixture
def shell(tmp_path, prefix):
    """Runs a script in a folder of its own, with the programs in `prefix`, and stops the grids that it leaves."""
    def run(script, status=0, home="home"):
        environment = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": str(tmp_path), "PREFIX": str(prefix),
                       "WARMGRID_HOME": str(tmp_path / home), "LANG": "C.UTF-8"}
        end = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=environment, text=True,
                             capture_output=True)
        assert end.returncode == status, end.stdout + end.stderr
        return end.stdout if status == 0 else end.stderr

    yield run
    for grid in tmp_path.glob("*/grid"):
        run("warmgrid down", home=grid.parent.name)
