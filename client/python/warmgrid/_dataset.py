"""Rounds of a function over a dataset, and over a state beside it."""
from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from . import _shipping
from ._errors import InputError
from ._link import Link, results_of

if TYPE_CHECKING:
    from . import _driver

T = TypeVar("T")


class _Rounds:
    def __init__(self, link: Link, handle: _driver.Dataset) -> None:
        self._link = link
        self._handle = handle
        self._format = f"{handle.format} {handle.quoting}"

    def _start(self, function: Callable[..., Any], arguments: tuple[Any, ...], shards: Iterable[int] | None,
               timeout: float | None, check: float) -> _driver.Round:
        chosen = [] if shards is None else [int(shard) for shard in shards]
        if shards is not None and (not chosen or min(chosen) < 0 or max(chosen) >= self._handle.shards):
            raise InputError(f"shards must name at least one, from 0 to {self._handle.shards - 1}")
        code, parameters = _shipping.pack(self._format, function, arguments, {})
        return self._handle.start(self._link.app, code, parameters, chosen, timeout, check)

    @staticmethod
    def _wait(round: _driver.Round, fold: Callable[[Iterator[Any]], T]) -> T:
        try:
            return fold(results_of(round))
        except BaseException:
            # A traceback would keep it alive, and running.
            round.cancel()
            raise

    def map(self, function: Callable[..., T], *arguments: Any, shards: Iterable[int] | None = None,
            timeout: float | None = None, check: float = 0) -> list[T]:
        """Calls `function(shard, *arguments)` on each shard, and gives the results in shard order.

        On a state it calls `function(shard, state, *arguments)`. `check` is the share of tasks to repeat elsewhere.
        """
        return self._wait(self._start(function, arguments, shards, timeout, check), list)

    def reduce(self, function: Callable[..., T], fold: Callable[[T, T], T], *arguments: Any,
               shards: Iterable[int] | None = None, timeout: float | None = None, check: float = 0) -> T:
        """As `map`, with the results folded here, always in shard order."""
        folded: T = self._wait(self._start(function, arguments, shards, timeout, check), _folding(fold))
        return folded

    def map_async(self, function: Callable[..., T], *arguments: Any, shards: Iterable[int] | None = None,
                  timeout: float | None = None, check: float = 0) -> Future[list[T]]:
        return self._link.follow(self._start(function, arguments, shards, timeout, check), list, Future())

    def reduce_async(self, function: Callable[..., T], fold: Callable[[T, T], T], *arguments: Any,
                     shards: Iterable[int] | None = None, timeout: float | None = None, check: float = 0) -> Future[T]:
        round = self._start(function, arguments, shards, timeout, check)
        return self._link.follow(round, _folding(fold), Future())


def _folding(fold: Callable[[T, T], T]) -> Callable[[Iterator[T]], T]:
    return lambda results: functools.reduce(fold, results)


class Dataset(_Rounds):
    """One version of a dataset, which stays usable while this lives."""

    def __init__(self, link: Link, handle: _driver.Dataset) -> None:
        super().__init__(link, handle)
        self.name = handle.name
        self.format = handle.format
        self.shards = handle.shards
        self.rows = handle.rows
        self.bytes = handle.bytes

    def __repr__(self) -> str:
        return f"<warmgrid.Dataset {self.name!r}: {self.rows} rows of {self.format} in {self.shards} shards>"

    def state(self, name: str = "state", *, resume: bool = False) -> State:
        """A dict beside each shard, empty at first. With `resume`, it is as your last state of that name was left."""
        if not resume:
            self.remove_state(name)
        return State(self._link, self._handle.state(self._link.app, name))

    def remove_state(self, name: str = "state") -> None:
        self._handle.remove_state(name)


class State(_Rounds):
    """`map` and `reduce` read it, as of the updates that were started before them."""

    def __init__(self, link: Link, handle: _driver.State) -> None:
        super().__init__(link, handle)
        self._state = handle

    @property
    def updates(self) -> int:
        return self._state.updates()

    def _start_update(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> _driver.Round:
        return self._state.start_update(self._link.app, *_shipping.pack(self._format, function, arguments, {}))

    def _follow(self, round: _driver.Round) -> Future[list[Any]]:
        future: Future[list[Any]] = Future()
        future.set_running_or_notify_cancel()
        return self._link.follow(round, list, future)

    def update(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Calls `function(shard, state, *arguments)` once on every replica of each shard, after the updates before it.

        It must be deterministic, and keep only plain data in `state`. A shard on which it raises goes without it.
        """
        round = self._start_update(function, arguments)
        try:
            return list(results_of(round))
        except KeyboardInterrupt:
            self._follow(round)
            raise

    def update_async(self, function: Callable[..., T], *arguments: Any) -> Future[list[T]]:
        """Its future cannot be cancelled."""
        return self._follow(self._start_update(function, arguments))

    def checkpoint(self) -> None:
        """Returns when the coordinator has a snapshot on which the replicas agree, and raises if they do not."""
        self._state.checkpoint()
