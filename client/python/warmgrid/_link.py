"""One connection, and the thread that hands on its rounds as they end."""
from __future__ import annotations

import atexit
import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from . import _driver, _shipping, _terminal
from ._deployment import Deployment
from ._errors import Error

T = TypeVar("T")


class Link:
    def __init__(self, home: str, coordinator: str, env: str, in_place: bool, modules: Iterable[str]) -> None:
        self._process = os.getpid()
        self._connection = _driver.make("connect", home, coordinator)
        self._deployment = Deployment(self._connection, env, in_place, modules)
        self.user_id = self._connection.fields[0].decode()
        self.before_close: weakref.WeakSet[Any] = weakref.WeakSet()
        """The executors, whose calls are waited for."""
        self.after_close: Callable[[], None] = lambda: None
        self.is_closed = False
        self._lock = threading.Lock()
        self._printing = threading.RLock()
        self._keys = itertools.count(1)
        self._watched: dict[int, tuple[_driver.Handle, Callable[[], None], str]] = {}
        self._watcher: threading.Thread | None = None
        self._streams: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        _links.add(self)

    @property
    def connection(self) -> _driver.Handle:
        if self._process != os.getpid():
            raise Error("a connection does not survive a fork; use threads, or multiprocessing's \"spawn\" method")
        return self._connection

    def app_for(self, modules: frozenset[str] = frozenset()) -> _driver.Handle:
        if self.connection and self.is_closed:
            raise Error("the connection has been closed")
        return self._deployment.app_for(modules)

    def _show_printed(self) -> None:
        with self._printing:
            fields = iter(_driver.call("printed", self._connection))
            for key, shard, is_error, text in zip(fields, fields, fields, fields):
                watched = self._watched.get(int(key))
                mark = (watched and watched[2]) or f"shard {int(shard)}"
                lines = "".join(f"[{mark}] {line}\n" for line in text.decode().splitlines())
                with suppress(OSError, ValueError):  # the stream is closed, or cannot encode it
                    _terminal.show(lines, is_error == b"1")

    def raw_results(self, round: _driver.Handle, label: str = "") -> Iterator[tuple[list[bytes], bytes, bytes]]:
        """Some results at a time. For each, a byte says whether its peer is trusted, and two numbers what it folds."""
        with _terminal.ProgressBar(label) as bar:
            is_over = 0
            while not is_over:
                try:
                    *results, trusted, spans, figures = _driver.call("take", round)
                except Error:
                    self._show_printed()
                    raise
                answered, tasks, is_over, has_printed = map(int, figures.split())
                if has_printed:
                    self._show_printed()
                with self._printing:  # another thread may have taken this round's text
                    pass
                if results:
                    yield results, trusted, spans
                if not is_over:
                    bar.show(answered, tasks)

    def results(self, round: _driver.Handle, label: str = "", as_nodes: bool = False) -> Iterator[Any]:
        def decode(results: list[bytes], trusted: bytes, spans: bytes) -> Iterable[Any]:
            values, numbers = _shipping.decode_results(results, trusted), memoryview(spans).cast("I")
            return zip(numbers[::2], numbers[1::2], values) if as_nodes else values

        return itertools.chain.from_iterable(itertools.starmap(decode, self.raw_results(round, label)))

    def watch(self, round: _driver.Handle, on_end: Callable[[], None], mark: str = "", streams: bool = False) -> None:
        """`on_end` is called on the link's thread. `mark` stands before what the round prints, in place of a shard.

        With `streams`, it is called early, on a thread of its own, once a large result has come.
        """
        with self._lock:
            key = next(self._keys)
            self._watched[key] = (round, on_end, mark)
            _driver.call("watch", self.connection, round, key, streams)
            if self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, name="warmgrid", daemon=True)
                self._watcher.start()

    def follow(self, round: _driver.Handle, take: Callable[[], T], future: Future[T]) -> Future[T]:
        def settle() -> None:
            try:
                give = functools.partial(future.set_result, take())
            except Exception as error:
                give = functools.partial(future.set_exception, error)
            if future.running() or future.set_running_or_notify_cancel():
                with suppress(InvalidStateError):
                    give()

        def cancel(done: Future[T]) -> None:
            if done.cancelled() and (unfinished := weak()):
                _driver.call("cancel", unfinished)

        weak = weakref.ref(round)
        self.watch(round, settle, streams=True)
        future.add_done_callback(cancel)
        return future

    def _stream(self, take: Callable[[], None]) -> None:
        thread = threading.Thread(target=take, name="warmgrid results", daemon=True)
        self._streams.add(thread)
        try:
            thread.start()
        except RuntimeError:  # Python is exiting
            take()

    def _watch(self) -> None:
        while True:
            ended = _driver.call("wait", self._connection)
            for key in map(int, ended):
                # A callback that calls sys.exit() must not strand the other futures.
                with suppress(SystemExit, KeyboardInterrupt):
                    on_end = self._watched[abs(key)][1]
                    on_end() if key > 0 else self._stream(on_end)
                del self._watched[abs(key)]
            if ended:
                continue
            self._show_printed()
            with self._lock:
                if not self._watched:
                    self._watcher = None
                    return

    def close(self, waits: bool = True, at_exit: bool = False) -> None:
        if self._process != os.getpid():
            return
        try:
            for executor in list(self.before_close):
                executor.shutdown(waits and self._watcher is not threading.current_thread(), cancel_futures=not waits)
        finally:
            try:
                self.is_closed = True
                _driver.patiently(_driver.call, "close", self._connection, at_exit)
            finally:
                watcher = self._watcher
                if watcher is not None and watcher is not threading.current_thread():
                    watcher.join()
                for stream in list(self._streams):
                    if stream.is_alive() and stream is not threading.current_thread():
                        stream.join()
                self.after_close()


_links: weakref.WeakSet[Link] = weakref.WeakSet()


@atexit.register
def _close_links() -> None:
    was_interrupted = getattr(sys, "last_type", None) is KeyboardInterrupt
    for link in list(_links):
        link.close(waits=not was_interrupted, at_exit=True)
