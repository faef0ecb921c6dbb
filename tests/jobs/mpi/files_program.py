"""Uses files as programs do that count on one file system. The argument says how."""

import glob
import os
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
how = sys.argv[1]


def write(name, text, mode="w"):
    with open(name, mode) as file:
        file.write(text)


def read(name):
    with open(name) as file:
        return file.read()


def on_rank(rank, action, *arguments):
    if world.rank == rank:
        action(*arguments)
    world.barrier()


def reset_files():
    os.remove("removed")
    os.rename("rotated", "rotated.old")
    for name in ("removed", "rotated", "cut"):
        with open(name, "a") as file:
            file.truncate(0)
            file.write("new and longer")
    os.replace("twin", "given")


world.barrier()
if how == "harmless":
    # As Fortran opens an input.
    with open("restart", "r+") as restart:
        world.barrier()
        assert restart.read() == read("restart") == "old"
    world.barrier()
    on_rank(0, write, "restart", "new")
    on_rank(1, reset_files)
    on_rank(0, os.mkdir, "out")
    write(f"out/{world.rank}", "part")
    world.barrier()
    sys.path_importer_cache.clear()
    __import__("colorsys")
elif how in ("rewritten", "deleted"):
    on_rank(0, write, "given", "new")
    on_rank(1, read, "given")
    on_rank(0, *((os.remove, "given") if how == "deleted" else (write, "given", "newer")))
elif how == "listed":
    on_rank(1, write, "part", "1")
    on_rank(0, glob.glob, "part*")
elif how == "relative":
    on_rank(0, write, "given", "new")
    os.open("given", os.O_RDONLY, dir_fd=os.open(".", os.O_RDONLY))
elif how == "sought":
    on_rank(0, os.remove, "given")
    on_rank(1, os.path.exists, "given")
else:
    writer = int(how)
    on_rank(writer, os.system, "echo new >given")
    on_rank(1 - writer, read, "given")
