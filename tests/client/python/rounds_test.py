import concurrent.futures
import fractions
import gzip
import operator
import time

import numpy as np

import warmgrid
from grids import FASHION, command, kill_peer, status


def test_a_shard_is_a_read_only_view_that_knows_its_place(numbers):
    seen = numbers.map(lambda rows: (rows.flags.writeable, rows.flags.owndata, rows.shape, rows[0, 0],
                                     warmgrid.current_shard().first_row))
    assert seen == [(False, False, (5, 2), 10 * shard, 5 * shard) for shard in range(8)]


def test_closures_and_arguments_arrive(numbers):
    scale = 3
    assert numbers.reduce(lambda rows, shift: (rows * scale + shift).sum(), operator.add, np.ones(2)) == 3160 * 3 + 80
    assert numbers.map(lambda rows, part: part.denominator, fractions.Fraction(1, 7), shards=[2, 5]) == [7, 7]
    large = np.arange(100_000)
    assert numbers.map(lambda rows: large[int(rows[0, 0])]) == list(range(0, 80, 10))


def test_no_task_sees_what_another_did_to_a_capture(numbers):
    dice, count = np.random.default_rng(0), 0

    def counted(rows):
        nonlocal count
        count += 1
        return count

    assert len(set(numbers.map(lambda rows: dice.random()))) == 1
    assert numbers.map(counted) == numbers.map(lambda rows, seen=[]: seen.append(1) or len(seen)) == [1] * 8


def test_a_function_is_shipped_once(grid, numbers):
    ballast = np.random.default_rng(1).bytes(50_000)
    function = lambda rows, at: ballast[at]  # noqa: E731
    numbers.map(function, 0)
    before = status(grid)["coordinator"]["bytes_received"]
    for at in range(50):
        assert numbers.map(function, at) == [ballast[at]] * 8
    assert status(grid)["coordinator"]["bytes_received"] - before < 10 * len(ballast)


def test_futures_complete_and_cancel(numbers):
    futures = [numbers.reduce_async(lambda rows, i: len(rows) * i, operator.add, i) for i in range(50)]
    assert sorted(done.result() for done in concurrent.futures.as_completed(futures)) == list(range(0, 2000, 40))
    slow = numbers.map_async(lambda rows: time.sleep(1000))
    assert slow.cancel()
    assert numbers.map(len) == [5] * 8


def test_kmeans_gives_the_same_bits_while_peers_are_killed():
    with gzip.open(FASHION / "train-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)

    def sums(rows, centres):
        x = rows / 255
        members = np.eye(len(centres))[np.argmin((centres * centres).sum(1) - 2 * x @ centres.T, 1)]
        return np.column_stack([members.T @ x, members.sum(0)])

    def kmeans(total):
        centres = images[:10] / 255
        for iteration in range(5):
            totals = total(iteration, centres)
            centres = totals[:, :-1] / totals[:, -1:]
        return centres

    with warmgrid.local(3, cpus=1) as grid:
        data = grid.put("fashion", images)

        def with_a_kill(iteration, centres):
            future = data.reduce_async(sums, operator.add, centres)
            if iteration in (1, 3):
                kill_peer(grid, iteration // 2)
            totals = future.result()
            command(grid, "up")
            return totals

        calm = kmeans(lambda iteration, centres: data.reduce(sums, operator.add, centres))
        assert kmeans(with_a_kill).tobytes() == calm.tobytes()
    np.testing.assert_allclose(calm, kmeans(lambda iteration, centres: sums(images, centres)), rtol=1e-11, atol=1e-15)


def test_folds_from_peer_to_peer_give_the_same_bits():
    def halve_and_add(left, right):
        return left * 0.5 + right

    with warmgrid.local(8, cpus=1) as pool:
        data = pool.put("d", np.arange(13.0), shard_size=8)
        weights = np.linspace(0.1, 0.9, 40_000)
        answers, received = set(), [status(pool)["coordinator"]["bytes_received"]]
        for _ in range(5):
            answer = data.reduce(lambda rows, w: rows[0] * w, warmgrid.associative(halve_and_add), weights)
            answers.add(answer.tobytes())
            received.append(status(pool)["coordinator"]["bytes_received"])
    assert len(answers) == 1
    assert min(np.diff(received)) < np.diff(received)[1]
