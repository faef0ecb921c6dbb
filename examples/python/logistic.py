"""Learns to tell one class of images from the rest: logistic.py IMAGES LABELS CLASS, as gzipped IDX files."""
import gzip
import operator
import sys

import numpy as np
from numpy.typing import NDArray

import warmgrid

Vector = NDArray[np.float32]


def features(rows: NDArray[np.uint8]) -> Vector:
    """The pixels between 0 and 1, with a constant in place of the label."""
    result = rows.astype(np.float32) / np.float32(255)
    result[:, 0] = 1
    return result


def gradient(rows: NDArray[np.uint8], weights: Vector) -> Vector:
    x = features(rows)
    return np.asarray((1 / (1 + np.exp(-x @ weights)) - rows[:, 0]) @ x)


def count_right(rows: NDArray[np.uint8], weights: Vector) -> int:
    return int(np.sum((features(rows) @ weights > 0) == rows[:, 0]))


def read(path: str, header_bytes: int) -> NDArray[np.uint8]:
    with gzip.open(path) as file:
        return np.frombuffer(file.read(), np.uint8, offset=header_bytes)


def main(images: str, labels: str, wanted: str) -> None:
    is_wanted = read(labels, 8) == int(wanted)
    table = np.column_stack([is_wanted, read(images, 16).reshape(len(is_wanted), -1)])
    with warmgrid.connect() as grid:
        data = grid.put("labelled-images", table)
        weights = np.zeros(table.shape[1], np.float32)
        for _ in range(60):
            weights -= 0.2 / data.rows * data.reduce(gradient, operator.add, weights)
        print(f"accuracy {data.reduce(count_right, operator.add, weights) / data.rows:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
