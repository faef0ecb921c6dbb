"""Measures warmgrid and its rivals in turn, on the same work, and prints the ratios."""
import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
SYSTEMS = ["warmgrid", "Open MPI", "Ray", "Dask", "FAISS"]
Results = dict[str, list[dict[str, Any]]]  # each system's figures, run by run


class Work(NamedTuple):
    key: str
    title: str
    targets: dict[str, float]  # how many times faster than each rival

    @property
    def is_rate(self) -> bool:
        return self.key.endswith("tasks")


WORK = [
    Work("query", "one top-10 query over 1 GiB", {"Open MPI": 1 / 1.1}),
    Work("same_kernel", "the same, with the rivals' scan loop", {"Open MPI": 1 / 1.1}),
    Work("batch", "100 such queries in one round", {"FAISS": 3}),
    Work("uneven", "a CPU-bound round, one peer four times slower", {"Open MPI": 2.2}),
    Work("empty_64", "empty round, 64 shards", {"Ray": 30, "Open MPI": 1 / 2}),
    Work("empty_2", "empty round, 2 shards", {"Ray": 3}),
    Work("compiled", "the same, with Ray's compiled graph", {"Ray": 4}),
    Work("tasks", "small tasks in flight, in whole rounds", {"Open MPI": 2}),
    Work("single_tasks", "small tasks in flight, one by one", {"Open MPI": 2}),
    Work("load", "loading 1 GiB, one replica", {"Ray": 2}),
]


def command_for(system: str, environments: Path) -> list[str]:
    if system == "warmgrid":
        return [str(BUILD / "bench/ours")]
    if system == "Open MPI":
        settings = {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
        flags = [word for setting in settings.items() for word in ("--mca", *setting)]
        return ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", *flags, "-n", "3",
                str(BUILD / "bench/mpi")]
    return [str(environments / system.lower() / "bin/python"), str(HERE / "pools.py"), system.lower()]


def run_apart(command: list[str], scratch: Path) -> dict[str, Any]:
    """On two cores, in namespaces with nothing but loopback, whose processes all end with the command."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    unshare = ["taskset", "--cpu-list", cores,
               "unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    setup = 'ip link set lo up; hostname localhost; mount -t tmpfs tmpfs /dev/shm; "$@"'
    os.sync()
    with tempfile.TemporaryDirectory(dir=scratch, prefix="") as home:
        environment = {"PATH": f"{Path(command[0]).parent}:/usr/sbin:/usr/bin", "HOME": home, "TMPDIR": home,
                       "PYTHONPATH": str(HERE), "PYTHONDONTWRITEBYTECODE": "1",
                       "RIVAL_WORK": str(BUILD / "bench/librival_work.so")}
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        done = subprocess.run([*unshare, *as_root, "sh", "-ec", setup, "sh", *command], env=environment, cwd=home,
                              capture_output=True, text=True, errors="replace", timeout=600)
    lines = [line for line in done.stdout.splitlines() if line.startswith('{"')]
    if done.returncode != 0 or not lines:
        sys.exit(f"error: {' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return dict(json.loads(lines[-1]))


def write_data(file: Path, python: Path) -> None:
    script = "import sys, numpy; numpy.random.default_rng(1).random((1 << 21, 128), 'f4').tofile(sys.argv[1])"
    subprocess.run([python, "-c", script, file], check=True)


def medians(results: Results, work: Work) -> dict[str, float]:
    return {system: statistics.median(run[work.key] for run in runs)
            for system, runs in results.items() if work.key in runs[0]}


def speed(work: Work, figure: float) -> float:
    return figure if work.is_rate else 1 / figure


def figure_text(work: Work, figure: float) -> str:
    number = f"{float(f'{figure:.3g}'):,.10g}"
    return f"{number}/s" if work.is_rate else f"{number} ms"


def print_table(results: Results) -> None:
    print(f"| work | {' | '.join(results)} | warmgrid's speed | target |\n|{' --- |' * (len(results) + 3)}")
    for work in WORK:
        figures = medians(results, work)
        ratios, verdicts = [], []
        for rival, wanted in work.targets.items():
            if rival in figures:
                faster = speed(work, figures["warmgrid"]) / speed(work, figures[rival])
                each = [speed(work, ours[work.key]) / speed(work, theirs[work.key])
                        for ours, theirs in zip(results["warmgrid"], results[rival])]
                ratios.append(f"{faster:.3g} times {rival}'s ({min(each):.3g} to {max(each):.3g})")
                verdicts.append(f"{wanted:.2g}: {'met' if faster >= wanted else 'MISSED'}")
        cells = [figure_text(work, figures[system]) if system in figures else "" for system in results]
        print(f"| {work.title} | {' | '.join(cells)} | {'; '.join(ratios)} | {'; '.join(verdicts)} |")
    for system, runs in results.items():
        if "note" in runs[0]:
            print(f"{system} {runs[0]['note']}")


def chart(results: Results) -> str:
    """Each system's time as a multiple of the fastest, on a logarithmic scale."""
    parts, y = [], 8
    for work in WORK:
        figures = medians(results, work)
        best = max(speed(work, figure) for figure in figures.values())
        parts.append(f'<text x="10" y="{y + 14}" font-weight="bold">{work.title}</text>')
        y += 22
        for system, figure in figures.items():
            length = 12 + 130 * math.log10(best / speed(work, figure))
            colour = "#1a7f4b" if system == "warmgrid" else "#9aa5b4"
            parts.append(f'<text x="90" y="{y + 11}" text-anchor="end">{system}</text>'
                         f'<rect x="98" y="{y}" width="{length:.0f}" height="13" fill="{colour}"/>'
                         f'<text x="{104 + length:.0f}" y="{y + 11}">{figure_text(work, figure)}</text>')
            y += 16
    parts.append(f'<text x="10" y="{y + 20}" fill="#586373">Shorter is faster, on a logarithmic scale.</text>')
    return (f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{y + 30}" font-family="sans-serif" '
            'font-size="12">\n<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/rivals", description=__doc__)
    parser.add_argument("--runs", type=int, choices=range(1, 100), metavar="N", default=5)
    parser.add_argument("--only", nargs="+", choices=SYSTEMS[1:], default=SYSTEMS[1:], help="these rivals")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write an SVG chart")
    arguments = parser.parse_args()
    environments = Path(os.environ["WARMGRID_RIVALS"])
    results: Results = {system: [] for system in ["warmgrid", *arguments.only]}
    # A short path, since Ray's sockets lie deep below it.
    with tempfile.TemporaryDirectory(prefix="wg") as scratch:
        data = Path(scratch) / "data"
        write_data(data, environments / "faiss/bin/python")
        for run in range(arguments.runs):
            for system, runs in results.items():
                runs.append(run_apart([*command_for(system, environments), str(data)], Path(scratch)))
                print(f"run {run + 1}, {system}: {runs[-1]}", file=sys.stderr)
    print_table(results)
    if arguments.chart:
        arguments.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
