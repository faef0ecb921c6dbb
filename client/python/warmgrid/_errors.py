"""What the package raises."""
import builtins
import functools
import re


class Error(Exception):
    """The grid could not do it."""


class InputError(Error, ValueError):
    """An argument or a file is wrong."""


class DeadlineError(Error, TimeoutError):
    """The round's timeout has passed, and it is cancelled."""


class DoubtError(Error):
    """Results that were returned earlier may be wrong. The text names their rounds, which count from 1."""


class TaskError(Error):
    """A task failed on every peer that tried it. The text has the remote traceback."""

    shard: int = 0
    peer: str = ""

    def __str__(self) -> str:
        return Exception.__str__(self)

    def __reduce__(self) -> tuple[object, ...]:
        return _revive, (type(self).__name__, str(self)), self.__dict__


def _revive(name: str, text: str) -> TaskError:
    return _also_a(name)(text)


@functools.cache
def _also_a(name: str) -> type[TaskError]:
    """A peer chooses the name, so only built-in errors are taken, and none that steers a loop or exits."""
    original = getattr(builtins, name, None)
    if not isinstance(original, type) or not issubclass(original, Exception) or name.startswith("Stop"):
        return TaskError
    if issubclass(original, (UnicodeError, SyntaxError)) or name == "ExceptionGroup":
        original = UnicodeError if issubclass(original, UnicodeError) else Exception
    return type(name, (TaskError, original), {"__module__": "warmgrid"})


def task_error(text: bytes, remote: bytes, shard: int, peer: bytes) -> TaskError:
    kind = (re.search(rb"^It is a (\w+)\.$", remote, re.MULTILINE)
            or re.match(rb"(?:preparing the shard failed: )?(\w+)", remote))
    error = _also_a(kind[1].decode() if kind else "")(text.decode(errors="replace"))
    error.shard, error.peer = shard, peer.decode(errors="replace")
    return error


def plain_error(text: bytes, is_input: bool, is_deadline: bool, is_doubt: bool) -> Error:
    kind = InputError if is_input else DeadlineError if is_deadline else DoubtError if is_doubt else Error
    return kind(text.decode(errors="replace"))
