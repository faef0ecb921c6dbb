"""pools.py ray|dask|faiss DATA: one Python rival's figures, as a line of JSON.

Left alone, Ray and Dask probe addresses outside the machine. They are told not to, and compare.py runs them
where there is only loopback.
"""
import ctypes
import functools
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Protocol

import numpy

WIDTH = 128
PAYLOAD = bytes(64)
Shards = list[tuple[int, Any]]  # each with the number of its first row
Figures = dict[str, Any]


@functools.cache
def kernel() -> Any:
    function = ctypes.CDLL(os.environ["RIVAL_WORK"]).nearest_rows
    function.argtypes = [ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_char_p, ctypes.c_void_p]
    return function


def task(rows: Any, first: int, order: bytes) -> Any:
    """An empty task, or a query."""
    if order == PAYLOAD:
        return 1
    hits = numpy.empty(10, [("distance", "f8"), ("row", "u8")])
    kernel()(rows.ctypes.data, len(rows), first, order, hits.ctypes.data)
    return hits.tolist()


class Pool(Protocol):
    note: str
    rounds_in_flight: int

    def load(self, shards: Shards) -> None:
        ...

    def run(self, order: bytes, rounds: int = 1) -> list[Any]:
        ...


class RayPool:
    """A node and an actor for each worker, and a call for each shard."""

    rounds_in_flight = 160

    def __init__(self) -> None:
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        (Path.home() / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\nmax_workers: 0\n")
        import ray
        import ray.cluster_utils

        class Keeper:
            def __init__(self, *shards: Any) -> None:
                self.shards = shards

            def run(self, position: int, first: int, order: bytes) -> Any:
                return task(self.shards[position], first, order)

        node: dict[str, Any] = dict(node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=2 << 30)
        self.cluster = ray.cluster_utils.Cluster(initialize_head=True, head_node_args={"num_cpus": 0, **node})
        for worker in range(2):
            self.cluster.add_node(num_cpus=1, resources={f"worker{worker}": 1}, **node)
        ray.init(address=self.cluster.address, _node_ip_address="127.0.0.1")
        self.ray, self.keeper, self.note = ray, ray.remote(Keeper), ray.__version__
        self.actors: list[Any] = []

    def load(self, shards: Shards) -> None:
        for actor in self.actors:
            self.ray.kill(actor)
        self.actors = [
            self.keeper.options(resources={f"worker{worker}": 0.1}).remote(*(rows for _, rows in shards[worker::2]))
            for worker in range(2)
        ]
        self.calls = [(self.actors[i % 2].run, i // 2, first) for i, (first, _) in enumerate(shards)]

    def run(self, order: bytes, rounds: int = 1) -> list[Any]:
        return list(self.ray.get([call.remote(at, first, order) for call, at, first in self.calls * rounds]))

    def compiled_round(self) -> Callable[[], Any]:
        """Ray's fastest way to make one call on each actor. The actors are of no other use afterwards."""
        from ray.dag import InputNode, MultiOutputNode

        with InputNode() as order:
            graph = MultiOutputNode([actor.run.bind(0, 0, order) for actor in self.actors]).experimental_compile()
        return lambda: self.ray.get(graph.execute(PAYLOAD))


class DaskPool:
    """Two workers of one thread, and a task for each scattered shard."""

    rounds_in_flight = 32
    ADDRESS = "tcp://127.0.0.1:8786"
    OWN_ADDRESS = "import distributed.utils; distributed.utils._get_ip = lambda *_, **__: '127.0.0.1'"

    def __init__(self) -> None:
        exec(self.OWN_ADDRESS)
        import distributed

        worker = ["worker", self.ADDRESS, "--nthreads=1", "--no-nanny", "--memory-limit=4GiB", "--name"]
        for role in (["scheduler", "--port=8786"], [*worker, "w0"], [*worker, "w1"]):
            subprocess.Popen([sys.executable, "-c", f"{self.OWN_ADDRESS}; import dask.__main__ as cli; cli.main()",
                              *role, "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"])
        self.client = distributed.Client(self.ADDRESS, timeout=60)
        self.client.wait_for_workers(2, timeout=60)
        self.note = distributed.__version__

    def load(self, shards: Shards) -> None:
        self.firsts = [first for first, _ in shards]
        self.futures = [self.client.scatter([rows], workers=[f"w{i % 2}"], direct=True, hash=False)[0]
                        for i, (_, rows) in enumerate(shards)]

    def run(self, order: bytes, rounds: int = 1) -> list[Any]:
        tasks = self.client.map(task, self.futures * rounds, self.firsts * rounds, order=order, pure=False)
        return list(self.client.gather(tasks))


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def median_round(work: Callable[[], object], least: int = 5) -> float:
    work()
    times: list[float] = []
    while sum(times) < 1500 or len(times) < least:
        times.append(milliseconds(work))
    return statistics.median(times)


def cut(data: Any, count: int) -> Shards:
    step = len(data) // count
    return [(first, data[first:first + step]) for first in range(0, len(data), step)]


def measure_pool(pool: Pool, data: Any) -> Figures:
    figures: Figures = {"note": pool.note}
    for shards in (2, 64):
        pool.load(cut(data[:256], shards))
        assert sum(pool.run(PAYLOAD)) == shards
        figures[f"empty_{shards}"] = median_round(lambda: pool.run(PAYLOAD))
    rate = 64 * pool.rounds_in_flight / milliseconds(lambda: pool.run(PAYLOAD, pool.rounds_in_flight)) * 1000
    figures["tasks"] = figures["single_tasks"] = rate
    figures["load"] = milliseconds(lambda: pool.load(cut(data, 2))) + milliseconds(lambda: pool.run(PAYLOAD))
    rows = iter(range(len(data)))

    def query() -> None:
        row = next(rows)
        assert sorted(hit for hits in pool.run(data[row].tobytes()) for hit in hits)[0][1] == row

    figures["query"] = figures["same_kernel"] = median_round(query)
    if isinstance(pool, RayPool):
        pool.load(cut(data[:256], 2))
        compiled = pool.compiled_round()
        assert compiled() == [1, 1]
        figures["compiled"] = median_round(compiled)
    return figures


def measure_faiss(data: Any) -> Figures:
    import faiss
    import threadpoolctl

    faiss.omp_set_num_threads(2)
    index = faiss.IndexFlatL2(WIDTH)
    index.add(data)
    assert index.search(data[7:8], 10)[1][0][0] == 7
    blas = {f"{library['internal_api']} {library['version']}, kernel {library.get('architecture')}, "
            f"{library.get('threading_layer')}"
            for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}
    return {"note": f"{faiss.__version__} {faiss.get_compile_options().strip()}; {'; '.join(sorted(blas))}",
            "query": median_round(lambda: index.search(data[:1], 10)),
            "batch": median_round(lambda: index.search(data[:100], 10), 2)}


def require_isolation() -> None:
    if "RIVAL_WORK" not in os.environ or socket.gethostname() != "localhost":
        sys.exit("error: run this through scripts/rivals, which keeps it on loopback")


def main(rival: str, file: str) -> None:
    require_isolation()

    data = numpy.fromfile(file, "f4").reshape(-1, WIDTH)
    if rival == "faiss":
        figures = measure_faiss(data)
    else:
        figures = measure_pool(RayPool(), data) if rival == "ray" else measure_pool(DaskPool(), data)
    print("\n" + json.dumps(figures), flush=True)
    os._exit(0)  # the rest ends with the namespace


if __name__ == "__main__":
    # Under its own name, so that workers import the task and do not get a copy of it with every call.
    import pools
    pools.main(*sys.argv[1:])
