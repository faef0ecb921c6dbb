"""An empty Python round over 64 shards, on warmgrid and on Ray's actors in turn."""
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy

import compare
import pools

SHARDS = 64
ROWS = numpy.zeros((4 * SHARDS, pools.WIDTH), "f4")


def on_warmgrid() -> float:
    sys.path.insert(0, str(compare.BUILD / "python"))
    import warmgrid

    with warmgrid.local(2, cpus=1) as grid:
        data = grid.put("rows", ROWS, shard_size=ROWS.nbytes // SHARDS)

        def empty_round() -> None:
            assert sum(data.map(lambda rows, order: 1, pools.PAYLOAD)) == SHARDS
        return pools.median_round(empty_round)


def on_ray() -> float:
    pool = pools.RayPool()
    pool.load(pools.cut(ROWS, SHARDS))

    def empty_round() -> None:
        assert sum(pool.run(pools.PAYLOAD)) == SHARDS
    return pools.median_round(empty_round)


def main() -> None:
    pythons = {"warmgrid": "/usr/bin/python3", "Ray": f"{os.environ['WARMGRID_RIVALS']}/ray/bin/python"}
    with tempfile.TemporaryDirectory(prefix="wg") as scratch:
        runs = [[compare.run_apart([python, __file__, system], Path(scratch))["ms"]
                 for system, python in pythons.items()] for _ in range(5)]
    ours, theirs = (float(statistics.median(run[side] for run in runs)) for side in (0, 1))
    ratios = [run[1] / run[0] for run in runs]
    print(f"warmgrid {ours:.3g} ms, Ray {theirs:.3g} ms: {theirs / ours:.3g} times Ray's speed "
          f"({min(ratios):.3g} to {max(ratios):.3g})")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        pools.require_isolation()
        print("\n" + json.dumps({"ms": on_ray() if sys.argv[1] == "Ray" else on_warmgrid()}), flush=True)
        os._exit(0)  # the rest ends with the namespace
