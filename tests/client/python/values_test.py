"""Folds on the peers, broadcasts and large arguments."""
import collections
import fractions
import functools
import math
import operator
import os
import threading

import numpy as np
import pytest

import warmgrid
from grids import kill_peer

SHARDS = 37


@pytest.fixture(scope="module")
def grid():
    with warmgrid.local(3, cpus=2) as shared:
        yield shared


@pytest.fixture(scope="module")
def places(grid):
    return grid.put("places", np.arange(SHARDS), shard_size=8, replicas=3)


def in_tree_order(fold, values):
    half = 1 << (len(values) - 1).bit_length() >> 1
    return fold(in_tree_order(fold, values[:half]), in_tree_order(fold, values[half:])) if half else values[0]


def gradient(rows, weights):
    return weights * np.float32(math.sin(rows[0] + 1) * 10.0 ** (rows[0] % 5))


def expected_sum(weights, shards=range(SHARDS)):
    return in_tree_order(operator.add, [gradient([shard], weights) for shard in shards]).tobytes()


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_sum_has_the_same_bits_wherever_it_is_folded(places, size):
    weights = np.random.default_rng(1).random(size, "f4")
    for fold, options in (operator.add, {}), (np.add, {}), (np.add, {"check": 1}):
        assert places.reduce(gradient, fold, weights, **options).tobytes() == expected_sum(weights)
    some = [1, 2, 3, 5, 8, 13]
    assert places.reduce(gradient, np.add, weights, shards=some).tobytes() == expected_sum(weights, some)
    read = places.state().reduce(lambda rows, _, given: gradient(rows, given), np.add, weights)
    assert read.tobytes() == expected_sum(weights)


def test_a_declared_fold_runs_on_the_peers_and_another_in_the_driver(places):
    def join(left, right):
        return f"({left[0]} {right[0]})", left[1] + right[1] + (os.environ["USER"] == "warmgrid")

    def leaf(rows):
        return str(rows[0]), 0

    leaves = [leaf([shard]) for shard in range(SHARDS)]
    os.environ.setdefault("USER", "driver")
    text, on_peers = places.reduce(leaf, warmgrid.associative(join))
    assert text == in_tree_order(join, leaves)[0] and on_peers > SHARDS / 2
    assert places.reduce(leaf, join) == functools.reduce(join, leaves)


@pytest.mark.parametrize("fold, make", [
    (min, lambda n: math.nan if n % 8 == 4 else abs(n - 5.0)),
    (max, lambda n: (math.nan if n % 4 == 2 else -abs(n - 3.0), n)),
    (min, lambda n: {n % 3}),
    (min, lambda n: (math.inf if n else 0.1, np.arange(n + 2))),
    (operator.add, lambda n: np.array([100], "u1" if n else "i8")),
    (operator.add, lambda n: np.array([40_000], "f2" if n else "f8")),
    (np.add, lambda n: 2 ** 62 if n else 0.0),
    (np.add, lambda n: True if n else 0),
    (operator.add, lambda n: collections.Counter({"a": (-1) ** (n // 3) * n, n % 5: 1})),
    (operator.add, lambda n: collections.Counter({n % 7: n + 1})),
    (operator.add, lambda n: [[n]]),
    (operator.add, lambda n: np.bool_(True) if n else 0),
    (operator.add, lambda n: np.full(3, n) if n % 6 else 0),
    (operator.add, lambda n: fractions.Fraction(1, n + 1)),
    (np.maximum, lambda n: np.array([n % 11, -n])),
    (warmgrid.associative(operator.mul), lambda n: fractions.Fraction(n + 1, 2)),
    (warmgrid.associative(lambda a, b: fractions.Fraction(a) + b), lambda n: n)])
def test_a_known_fold_gives_what_folding_from_the_left_does(places, fold, make):
    expected = functools.reduce(fold, map(make, range(SHARDS)))
    assert repr(places.reduce(lambda rows: make(int(rows[0])), fold)) == repr(expected)


def test_declaring_a_fold_once_does_not_declare_it_for_good(places):
    def leaf(rows):
        return math.nan if rows[0] == 4 else abs(rows[0] - 5.0)

    places.reduce(leaf, warmgrid.associative(min))
    assert places.reduce(leaf, min) == 0


def test_a_result_that_its_function_keeps_or_changes_is_folded_as_it_was(places):
    def reusing(rows):
        buffer = vars(np).setdefault("reused", np.zeros(2))
        buffer[:] = rows[0]
        return buffer

    assert places.reduce(reusing, np.add).tolist() == [666, 666]
    assert places.reduce(lambda rows: rows, np.add).tolist() == [666]


def test_a_failure_in_a_folded_round_is_raised_as_in_any_other(places):
    with pytest.raises(ZeroDivisionError) as caught:
        places.reduce(lambda rows: 1 // (int(rows[0]) - 21), operator.add)
    assert caught.value.shard == 21
    with pytest.raises(warmgrid.TaskError, match="shard 22 "):
        places.reduce(lambda rows: os.abort() if rows[0] == 22 else 1, operator.add)
    with pytest.raises(ValueError, match="broadcast together"):
        places.reduce(lambda rows: np.ones(2 + (rows[0] == 9)), np.add)


def test_a_task_may_change_a_large_argument_and_no_other_sees_it(places):
    def spoil(rows, given):
        before = given["weights"].sum()
        if rows[0] % 5 == 3:
            given["weights"][rows[0] * 1000] = 1
        return before, given["weights"].flags.aligned

    for _ in range(5):
        assert places.map(spoil, {"x": "odd", "weights": np.zeros(100_000)}) == [(0, True)] * SHARDS


def test_a_broadcast_stands_for_its_value(grid, places):
    class Model:
        def __init__(self):
            self.weights, self.calls = np.arange(50_000.0), 0

    def use(rows, table, step, model):
        model.calls += 1
        table["seen"].append(1)
        return table["weights"][rows[0]] * step + model.weights[1], model.calls, len(table["seen"])

    weights = np.arange(100_000)
    table, model = grid.broadcast({"weights": weights, "seen": []}), grid.broadcast(Model())
    weights[:] = 0
    for step in 1, 2:
        assert places.map(use, table, step, model) == [(shard * step + 1, 1, 1) for shard in range(SHARDS)]
    assert places.state().map(lambda rows, _, given: given["weights"][7], table, shards=[0]) == [7]
    for step in range(80):
        assert places.reduce(lambda rows, given: given[0], max, grid.broadcast(np.full(9, step))) == step
    with pytest.raises(ValueError, match="read-only"):
        places.map(lambda rows, given: given["weights"].fill(0), table)
    for misuse in lambda: places.map(lambda rows: table), lambda: places.state().update(print, table):
        with pytest.raises(TypeError, match="an argument of its own"):
            misuse()


def test_a_future_folds_large_results_as_they_come_and_can_still_be_cancelled(places):
    def block(rows, seconds):
        import time
        time.sleep(seconds if warmgrid.current_shard().index == SHARDS - 1 else 0)
        return bytes(100_000)

    has_folded = threading.Event()
    stuck = places.reduce_async(block, lambda total, _: has_folded.set() or total, 600)
    assert has_folded.wait(60)
    assert places.map_async(lambda rows: 1, shards=[0]).result(60) == [1]
    assert stuck.cancel()
    assert places.map_async(block, 0).result(60) == [bytes(100_000)] * SHARDS


def test_a_sum_keeps_its_bits_while_peers_are_killed(grid, places):
    weights = np.random.default_rng(2).random(50_000, "f4")
    shared = grid.broadcast(weights)
    for victim in 0, 1:
        futures = [places.reduce_async(gradient, np.add, shared) for _ in range(100)]
        futures[0].result()
        kill_peer(grid, victim)
        assert {future.result().tobytes() for future in futures} == {expected_sum(weights)}
