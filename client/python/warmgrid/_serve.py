"""The worker's side: what warmgrid._worker calls on a peer."""
import functools
import hashlib
import multiprocessing.connection
import pickle
import subprocess
import sys
import threading
import traceback
import types
from collections.abc import Callable
from typing import Any

from . import _codec, _state, _task
from ._inertness import is_inert

NO_ARGUMENTS = _codec.encode(((), {}))
APART = "apart"
"""In place of a format: the function takes no shard, and runs in a process of its own."""

Call = Callable[[_task.Shard, bytes, Any, bool], bytes]


class RemoteError(Exception):
    """Its text is a finished description."""


def describe(error: BaseException, trace: types.TracebackType | None) -> str:
    """The cause comes first, since only that much is shown where a peer is passed over. It must fit in 4 KiB."""
    if isinstance(error, RemoteError):
        return str(error)
    while trace is not None and trace.tb_frame.f_globals.get("__name__") == __name__:
        trace = trace.tb_next
    lines = [f"{type(error).__qualname__}: {error}"[:1000]]
    built_in = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    if built_in is not type(error):
        lines.append(f"It is a {built_in.__name__}.")
    if isinstance(error, ModuleNotFoundError):
        lines.append("Install it on the peers, or send a module of your own with connect(modules=[...]).")
    if trace is not None:
        lines.append("".join(traceback.format_exception(type(error), error, trace))[-2500:])
    return "\n".join(lines).replace("\0", "").encode(errors="backslashreplace").decode()


def prepare(memory: memoryview, element: str, index: int, first_row: int, rows: int, row_shape: list[int],
            header: bytes, delimiter: int) -> _task.Shard:
    data: Any = memory
    if element not in ("text", "bytes"):
        import numpy
        data = numpy.frombuffer(memory, element).reshape(rows, *row_shape)
    names = header.decode(errors="surrogateescape")
    return _task.Shard(data, index, first_row, rows, names, chr(delimiter).strip("\0"))


def save_state(state: dict[Any, Any]) -> bytes:
    return _codec.encode(state, exact=True)


def load_state(snapshot: bytes) -> Any:
    return _codec.decode(snapshot)


def _unpack(signed: bytes) -> Callable[[bytes], Any]:
    """Gives what turns a task's parameters into its function and arguments. Only what is signed is unpickled."""
    if signed.startswith(b"#"):
        def with_function_in_parameters(parameters: bytes) -> Any:
            pickled, rest = _codec.decode(parameters)
            if hashlib.blake2b(pickled).digest() != signed[1:]:
                raise PermissionError("the function is not the one that its user signed")
            return _unpack(pickled)(rest)
        return with_function_in_parameters
    function, has_arguments = pickle.loads(signed)
    if has_arguments:
        return lambda parameters: pickle.loads(signed)[0]
    is_shared = is_inert(function)
    return lambda given: (function if is_shared else pickle.loads(signed)[0],
                          *(((), {}) if given == NO_ARGUMENTS else _codec.decode(given)))


@functools.lru_cache(maxsize=64)
def load_function(code: bytes) -> Call:
    name, _, signed = code.partition(b"\n")
    format, _, quoting = name.decode().partition(" ")
    if format == APART:
        return lambda shard, parameters, state, is_update: _call_apart(signed, parameters)
    unpack = _unpack(signed)

    def call(shard: _task.Shard, parameters: bytes, state: Any, is_update: bool) -> bytes:
        shard.format, shard.quoting = format, quoting
        _task.running.shard = shard
        function, arguments, keywords = unpack(parameters)
        # A view of its own, which the function may reshape or release.
        data = shard.data[:]
        if state is None:
            return _codec.encode(function(data, *arguments, **keywords))
        result = _codec.encode(function(data, state if is_update else _state.for_reading(state), *arguments))
        if is_update:
            _state.settle(state)
        return result
    return call


_children = threading.local()


def _start_child() -> tuple["subprocess.Popen[bytes]", multiprocessing.connection.Connection]:
    ours, theirs = multiprocessing.connection.Pipe()
    with theirs:
        script = f"from warmgrid._serve import serve_parent; serve_parent({theirs.fileno()})"
        return subprocess.Popen([sys.executable, "-c", script], pass_fds=[theirs.fileno()]), ours


def _call_apart(signed: bytes, parameters: bytes) -> bytes:
    """Each thread has a process, so that plain Python uses every core."""
    if getattr(_children, "child", None) is None:
        _children.child = _start_child()
    process, line = _children.child
    try:
        line.send_bytes(signed)
        line.send_bytes(parameters)
        reply: bytes = line.recv_bytes()
    except (EOFError, OSError):
        _children.child = None
        raise RemoteError(f"the function's process ended with status {process.wait()}") from None
    if reply.startswith(b"!"):
        raise RemoteError(reply[1:].decode())
    return reply


def serve_parent(descriptor: int) -> None:
    line = multiprocessing.connection.Connection(descriptor)
    unpack = functools.lru_cache(maxsize=64)(_unpack)
    while True:
        try:
            signed, parameters = line.recv_bytes(), line.recv_bytes()
        except EOFError:
            return
        try:
            function, arguments, keywords = unpack(signed)(parameters)
            reply = _codec.encode(function(*arguments, **keywords))
        except BaseException as error:
            reply = b"!" + describe(error, error.__traceback__).encode()
        line.send_bytes(reply)
