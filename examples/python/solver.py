"""Solves A x = b by conjugate gradients: solver.py A.npy B.npy X.npy, where A is symmetric and positive definite.

Each shard holds rows of A, and keeps its part of x and of the residual as state.
"""
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

import warmgrid

Array = NDArray[np.float64]
Part = dict[str, Any]


def mine(vector: Array) -> Array:
    shard = warmgrid.current_shard()
    return vector[shard.first_row:shard.first_row + shard.rows]


def begin(rows: Array, part: Part, b: Array) -> None:
    part.update(x=np.zeros(len(rows)), residual=mine(b).copy())


def multiply(rows: Array, part: Part, direction: Array) -> float:
    part.update(direction=mine(direction).copy(), product=rows @ direction)
    return float(part["direction"] @ part["product"])


def step(rows: Array, part: Part, length: float) -> Array:
    part["x"] += length * part["direction"]
    part["residual"] -= length * part["product"]
    return np.asarray(part["residual"])


def solution(rows: Array, part: Part) -> Array:
    return np.asarray(part["x"])


def main(a_file: str, b_file: str, x_file: str) -> None:
    b = np.load(b_file).astype(np.float64)
    with warmgrid.connect() as grid:
        state = grid.put("matrix", a_file).state("solver")
        state.update(begin, b)
        direction, error = b, float(b @ b)
        for _ in range(10 * len(b)):
            if error <= 1e-24 * float(b @ b):
                break
            residual = np.concatenate(state.update(step, error / sum(state.update(multiply, direction))))
            earlier, error = error, float(residual @ residual)
            direction = residual + error / earlier * direction
        else:
            sys.exit("error: it does not converge; is the matrix symmetric and positive definite?")
        np.save(x_file, np.concatenate(state.map(solution)))


if __name__ == "__main__":
    main(*sys.argv[1:])
