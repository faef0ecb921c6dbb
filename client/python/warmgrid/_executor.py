"""Work with no dataset."""
from __future__ import annotations

import collections
import concurrent.futures
import os
import struct
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from . import _shipping
from ._errors import Error, InputError
from ._link import Link

T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs each call on some peer. Get one from `Grid.executor`.

    Its places are the shards of a tiny dataset, so they move as peers come and go. A call may run more than once.
    """

    def __init__(self, link: Link, max_workers: int | None) -> None:
        places = link.connection.cpus() if max_workers is None else max_workers
        if places < 1:
            raise Error("no peer is ready") if max_workers is None else InputError("max_workers must be at least 1")
        name = f"~places-{places}-{link.connection.user_id()}"
        if name not in link.connection.names():
            with tempfile.NamedTemporaryFile() as file:
                file.write(b"".join(struct.pack("<II", places, place) for place in range(places)))
                file.flush()
                link.connection.put_files(name, [os.fsencode(file.name)], "records:8", 8, 2, False,
                                          "", "", None, "", "", "")
        self._link = link
        self._data = link.connection.dataset(name)
        self._changed = threading.Condition()
        self._free = collections.deque(range(places))
        self._waiting: collections.deque[tuple[Future[Any], bytes, bytes]] = collections.deque()
        self._is_shut = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        packed = _shipping.pack("apart", fn, args, kwargs)
        with self._changed:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._waiting.append((future, *packed))
        self._dispatch()
        return future

    def _dispatch(self) -> None:
        while True:
            with self._changed:
                if not self._free or not self._waiting:
                    return self._changed.notify_all()
                place, (future, code, parameters) = self._free.popleft(), self._waiting.popleft()
            if not self._start(place, future, code, parameters):
                with self._changed:
                    self._free.append(place)

    def _start(self, place: int, future: Future[Any], code: bytes, parameters: bytes) -> bool:
        if not future.set_running_or_notify_cancel():
            return False
        try:
            round = self._data.start(self._link.app, code, parameters, [place], None, 0)
        except Error as error:
            future.set_exception(error)
            return False
        future.add_done_callback(lambda done: self._vacate(place))
        self._link.follow(round, next, future)
        return True

    def _vacate(self, place: int) -> None:
        with self._changed:
            self._free.append(place)
        self._dispatch()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._is_shut = True
            dropped = [future for future, _, _ in self._waiting if cancel_futures]
        for future in dropped:
            future.cancel()
        with self._changed:
            self._changed.wait_for(lambda: not wait or (len(self._free) == self._data.shards and not self._waiting))

    def __exit__(self, kind: type[BaseException] | None, *rest: Any) -> None:
        is_interrupted = kind is not None and issubclass(kind, KeyboardInterrupt)
        self.shutdown(wait=not is_interrupted, cancel_futures=is_interrupted)
