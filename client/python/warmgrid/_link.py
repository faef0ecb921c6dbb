"""One connection, its deployed worker, and the thread that turns ended rounds into futures' results."""
from __future__ import annotations

import atexit
import itertools
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from . import _codec, _shipping
from ._errors import Error


if TYPE_CHECKING:
    from . import _driver

T = TypeVar("T")


def results_of(round: _driver.Round) -> Iterator[Any]:
    while taken := round.take():
        yield from map(_codec.decode, taken)


class Link:
    def __init__(self, home: str, coordinator: str, modules: Sequence[ModuleType | str]) -> None:
        # Workers import this package too, and have no driver.
        from . import _driver
        self._process = os.getpid()
        self._connection = _driver.Connection(os.fsencode(home), coordinator)
        with tempfile.TemporaryDirectory() as folder:
            files = _shipping.write_bundle(Path(folder), modules)
            self._app = self.connection.deploy([os.fsencode(path) for path in files])
        self._lock = threading.Lock()
        self._keys = itertools.count()
        self._open: dict[int, tuple[_driver.Round, Future[Any], Callable[[Iterator[Any]], Any]]] = {}
        self._watcher: threading.Thread | None = None
        _links.add(self)

    def _require_own(self) -> None:
        if self._process != os.getpid():
            raise Error("a connection does not survive a fork; use threads, or multiprocessing's \"spawn\" method")

    @property
    def connection(self) -> _driver.Connection:
        self._require_own()
        return self._connection

    @property
    def app(self) -> _driver.App:
        self._require_own()
        return self._app

    def follow(self, round: _driver.Round, fold: Callable[[Iterator[Any]], T], future: Future[T]) -> Future[T]:
        with self._lock:
            key = next(self._keys)
            self._open[key] = (round, future, fold)
            self.connection.watch(round, key)
            if self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, name="warmgrid", daemon=True)
                self._watcher.start()
        future.add_done_callback(lambda done: self._cancel(key) if done.cancelled() else None)
        return future

    def _cancel(self, key: int) -> None:
        with self._lock:
            if key in self._open:
                self._open[key][0].cancel()

    def _settle(self, key: int) -> None:
        with self._lock:
            round, future, fold = self._open.pop(key)
        if not future.running() and not future.set_running_or_notify_cancel():
            return
        with suppress(InvalidStateError):
            try:
                future.set_result(fold(results_of(round)))
            except Exception as error:
                future.set_exception(error)

    def _watch(self) -> None:
        while True:
            ended = self.connection.wait()
            for key in ended:
                self._settle(key)
            with self._lock:
                if not ended and not self._open:
                    self._watcher = None
                    return

    def close(self, at_exit: bool = False) -> None:
        if self._process != os.getpid():
            return
        try:
            self.connection.close(at_exit)
        finally:
            watcher = self._watcher
            if watcher is not None and watcher is not threading.current_thread():
                watcher.join()


_links: weakref.WeakSet[Link] = weakref.WeakSet()


@atexit.register
def _close_links() -> None:
    for link in list(_links):
        link.close(at_exit=True)
