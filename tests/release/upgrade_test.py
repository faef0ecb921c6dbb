"""Homes that earlier releases wrote, and backups."""
from pathlib import Path

import pytest

HOMES = sorted((Path(__file__).parent / "homes").glob("*.tar.gz"))
ROWS = "warmgrid exec lines --reduce sum -- wc -l"


@pytest.fixture
def prefix(build):
    return build


@pytest.mark.parametrize("archive", HOMES or [None], ids=str)
def test_a_released_home_opens_whole(shell, archive):
    shell(f"tar -xf {archive}; warmgrid up")
    for name, file in {"lines": "lines.txt", "table": "table.csv", "array": "array.npy"}.items():
        shell(f"warmgrid get {name} -o - | cmp - files/{file}")
    assert shell(ROWS) == "500\n"
    assert shell("echo 4 5 | warmgrid knn array - -k 1") == "2\n"
    assert "short" in shell("warmgrid queue ls")
    assert shell("warmgrid keys ls --json") == shell("cat files/keys.json")


def test_a_backup_restores_the_grid_as_it_was(shell):
    shell("""warmgrid up; seq 500 | warmgrid put lines - --shard-size 256; warmgrid queue add short
             warmgrid backup saved; seq 9 | warmgrid put lines -""")
    assert shell(ROWS) == "9\n"
    shell("warmgrid restore saved", home="other")
    assert shell(ROWS, home="other") == "500\n"
    assert "short" in shell("warmgrid queue ls", home="other")


def test_backup_and_restore_overwrite_nothing(shell, tmp_path):
    shell("warmgrid up; seq 500 | warmgrid put lines -; warmgrid backup saved")
    assert (tmp_path / "saved").stat().st_mode & 0o077 == 0
    assert "is in the way" in shell("warmgrid backup saved", 2)
    assert "already" in shell("warmgrid restore saved", 2)
    assert "newer warmgrid" in shell("echo 2 > saved/backup-format; warmgrid restore saved", 2, "other")
    assert "not a whole backup" in shell("rm saved/backup-format; warmgrid restore saved", 2, "other")
    assert shell(ROWS) == "500\n"
