import os
import signal

import numpy as np
import pytest

import warmgrid
from grids import command, kill_peer, status


@pytest.fixture(scope="module")
def advance():
    def advance(rows, state, i):
        state["x"] = (31 * state.get("x", int(rows[0, 0])) + i) % 2**64
    return advance


def after(count):
    values = list(range(0, 80, 10))
    for i in range(count):
        values = [(31 * x + i) % 2**64 for x in values]
    return values


def test_updates_survive_the_loss_of_peers_and_coordinator(grid, numbers, advance):
    state = numbers.state("survivor")
    for i in range(1500):
        last = state.update_async(advance, i)
        if i in (400, 1200):
            os.kill(status(grid)["coordinator"]["pid"], signal.SIGKILL) if i == 400 else kill_peer(grid, 0)
            command(grid, "up")
    assert not last.cancel()
    assert state.map(lambda rows, state: state["x"]) == after(1500)


def test_a_later_driver_resumes_or_starts_anew(grid, numbers, advance):
    state = numbers.state("kept")
    state.update(advance, 0)
    state.checkpoint()
    with warmgrid.connect(home=grid.home) as other:
        resumed = other.dataset("numbers").state("kept", resume=True)
        resumed.update(advance, resumed.updates)
        assert resumed.map(lambda rows, state: state["x"]) == after(2)
        assert other.dataset("numbers").state("kept").map(lambda rows, state: len(state)) == [0] * 8


def test_a_failed_update_leaves_no_half_behind(numbers, advance):
    def half(rows, state):
        state["x"] = -1
        raise ArithmeticError("halfway")

    state = numbers.state("failing")
    state.update(advance, 0)
    with pytest.raises(ArithmeticError, match="halfway"):
        state.update(half)
    state.update(advance, 1)
    assert state.map(lambda rows, state: state["x"]) == after(2)


def test_a_read_cannot_change_the_state(numbers):
    state = numbers.state("guarded")
    state.update(lambda rows, state: state.update(a=np.zeros(2)))
    with pytest.raises(ValueError, match="read-only"):
        state.map(lambda rows, state: state["a"].fill(1))


def test_replicas_that_diverge_are_reported(numbers):
    state = numbers.state("random")
    state.update(lambda rows, state: state.update(x=os.urandom(16)))
    with pytest.raises(warmgrid.Error, match="determinis"):
        state.checkpoint()
