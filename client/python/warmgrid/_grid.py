"""Connecting to a grid, and putting data on it."""
from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ._dataset import Dataset
from ._errors import Error, InputError
from ._executor import Executor
from ._link import Link

FilePath = str | os.PathLike[str]


class Grid:
    """A connection, which any thread may use. Get one from `connect` or `local`."""

    def __init__(self, link: Link, home: str) -> None:
        self._link = link
        self.home = home
        """Its WARMGRID_HOME, if it has one of its own."""

    def __enter__(self) -> Grid:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for the last checks of the results, and raises DoubtError if any may be wrong.

        What is unanswered fails. Datasets and states stay on the grid.
        """
        self._link.close()

    def put(self, name: str, source: Any, *, format: str = "", shard_size: int = 0, replicas: int = 2,
            append: bool = False) -> Dataset:
        """Stores an array, cut along its first axis; or a file, a folder, or a list of those.

        Returns when the data is in the peers' memory.
        """
        if isinstance(shard_size, str) or not 0 <= shard_size < 1 << 63 or not 0 <= replicas < 1 << 31:
            raise InputError("shard_size is a number of bytes, and neither it nor replicas can be negative")
        files = list(source) if isinstance(source, (list, tuple, Iterator)) else [source]
        connection = self._link.connection
        if all(isinstance(file, (str, os.PathLike)) for file in files):
            paths = [os.fsencode(file) for file in files]
            return Dataset(self._link, connection.put_files(name, paths, format, shard_size, replicas, append))
        import numpy
        array = numpy.asarray(files if isinstance(source, Iterator) else source)
        is_masked = isinstance(source, numpy.ma.MaskedArray) and source.mask.any()
        if format or array.ndim == 0 or array.size == 0 or is_masked:
            raise InputError("put takes paths, or an array that has rows and no masked values; format is for files")
        if array.dtype.kind not in "biuf":
            raise InputError(f"an array of {array.dtype} cannot be put; convert it to integers or floats")
        array = numpy.ascontiguousarray(array, "uint8" if array.dtype.kind == "b" else array.dtype.newbyteorder("<"))
        handle = connection.put_array(name, array.reshape(-1).view("uint8").data, array.dtype.name,
                                      list(array.shape[1:]), array.nbytes // len(array), shard_size, replicas, append)
        return Dataset(self._link, handle)

    def dataset(self, name: str) -> Dataset:
        return Dataset(self._link, self._link.connection.dataset(name))

    def dataset_names(self) -> list[str]:
        return self._link.connection.names()

    def remove(self, name: str) -> None:
        self._link.connection.remove(name)

    def share(self, name: str, *users: str) -> None:
        """Lets these users read your dataset, or with none named, everyone."""
        self._link.connection.share(name, list(users), False)

    def unshare(self, name: str, *users: str) -> None:
        self._link.connection.share(name, list(users), True)

    def executor(self, max_workers: int | None = None) -> Executor:
        """By default it runs as many calls at once as the ready peers have cores."""
        return Executor(self._link, max_workers)


def connect(*, home: FilePath = "", coordinator: str = "", modules: Sequence[ModuleType | str] = ()) -> Grid:
    """Reaches the grid that the `warmgrid` command would. `modules` are your own, which the peers get too."""
    if isinstance(modules, (str, ModuleType)):
        modules = [modules]
    return Grid(Link(os.fspath(home), coordinator, modules), os.fspath(home))


def _command(home: str, *words: str) -> None:
    built = Path(__file__).parents[2] / "bin/warmgrid"
    program = str(built) if built.is_file() else shutil.which("warmgrid")
    if program is None:
        raise Error("the warmgrid command is not in PATH")
    end = subprocess.run([program, *words], env={**os.environ, "WARMGRID_HOME": home}, stderr=subprocess.PIPE,
                         text=True, start_new_session=True)
    if end.returncode != 0:
        raise (InputError if end.returncode == 2 else Error)(end.stderr.strip().removeprefix("error: "))


@contextlib.contextmanager
def local(peers: int = 2, *, cpus: int | None = None, modules: Sequence[ModuleType | str] = ()) -> Iterator[Grid]:
    """A grid on this PC for the length of a `with` block, after which its data is gone."""
    with tempfile.TemporaryDirectory(prefix="warmgrid-") as home:
        try:
            _command(home, "up", "--peers", str(peers), *([] if cpus is None else ["--cpus", str(cpus)]))
            with connect(home=home, coordinator=f"{home}/grid/coordinator/address", modules=modules) as grid:
                yield grid
        finally:
            _command(home, "down")
