"""What goes to the peers: the bundle that makes a Python worker, and each function."""
import hashlib
import importlib.util
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from . import _codec
from ._errors import InputError

_MOST_SIGNED_BYTES = 60 * 1024
_NO_ARGUMENTS = _codec.encode(((), {}))

# A pickled function runs only on the Python that made it. One thread each, and fixed hashes, give the same bits.
_LAUNCHER = """#!/bin/sh
if ! command -v python{version} >/dev/null; then
  echo "this PC has no Python {version}, which the driver uses" >&2
  exit 127
fi
here=${{0%/*}}
export PYTHONPATH="$here/runtime.zip:$here/modules.zip:$here" PYTHONHASHSEED=0 PYTHONNOUSERSITE=1 PYTHONUNBUFFERED=1
export OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 MKL_NUM_THREADS=1
exec python{version} -c 'import os, _worker, warmgrid._serve as hooks; os._exit(_worker.serve(hooks))'
"""


def _sources(module: ModuleType | str) -> Iterator[tuple[str, Path]]:
    name = (module if isinstance(module, str) else module.__name__).partition(".")[0]
    spec = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    if spec is None:
        raise InputError(f"there is no module {name!r} to send; name it as you would import it")
    for folder in map(Path, spec.submodule_search_locations or ()):
        for path in sorted(folder.rglob("*.py")):
            if not any(part.startswith(".") for part in path.relative_to(folder).parts):
                yield f"{name}/{path.relative_to(folder)}", path
    if spec.submodule_search_locations is None:
        if not (spec.origin or "").endswith(".py"):
            raise InputError(f"the module {name!r} is not Python source, so it must be installed on the peers")
        yield f"{name}.py", Path(spec.origin or "")


def _write_archive(path: Path, modules: Iterable[ModuleType | str]) -> Path:
    """With no dates in it, so that the same modules find their workers warm."""
    sources = {name: source for module in modules for name, source in _sources(module)}
    with zipfile.ZipFile(path, "w") as archive:
        for folder in sorted({f"{parent}/" for name in sources for parent in Path(name).parents[:-1]}):
            archive.writestr(zipfile.ZipInfo(folder), b"")
        for name, source in sorted(sources.items()):
            archive.writestr(zipfile.ZipInfo(name), source.read_bytes())
    return path


def write_bundle(folder: Path, modules: Iterable[ModuleType | str]) -> list[Path]:
    """Returns its files, the one to run first."""
    launcher = folder / "python-worker"
    launcher.write_text(_LAUNCHER.format(version=f"{sys.version_info.major}.{sys.version_info.minor}"))
    launcher.chmod(0o700)
    return [launcher, *Path(__file__).parent.glob("_worker.*.so"),
            _write_archive(folder / "runtime.zip", ["warmgrid", "cloudpickle"]),
            _write_archive(folder / "modules.zip", modules)]


def pack(format: str, function: Callable[..., Any], arguments: tuple[Any, ...],
         keywords: dict[str, Any]) -> tuple[bytes, bytes]:
    """The code for a grant, and a round's parameters. Parameters are not signed, so they hold only plain data."""
    if not callable(function):
        raise TypeError(f"{function!r} is not a function")
    try:
        parameters = _codec.encode((arguments, keywords), exact=True) if arguments or keywords else _NO_ARGUMENTS
        signed: bytes = cloudpickle.dumps((function, False))
    except _codec.NotPlain:
        parameters = _NO_ARGUMENTS
        signed = cloudpickle.dumps(((function, arguments, keywords), True))
    if len(signed) > _MOST_SIGNED_BYTES:
        signed, parameters = b"#" + hashlib.blake2b(signed).digest(), _codec.encode((signed, parameters))
    return format.encode() + b"\n" + signed, parameters
