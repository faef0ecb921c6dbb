import subprocess

import numpy as np
import pytest

import warmgrid
from grids import command

ROWS = [[str(i), f"line one\nline \"{i}\", too"] for i in range(200)]
TABLE = "id,note\n" + "".join(f'{i},"line one\nline ""{i}"", too"\n' for i in range(200))


def records(data):
    return data.reduce(lambda shard: list(warmgrid.current_shard().records()), list.__add__)


@pytest.mark.parametrize("name, text, expected", [
    ("a.csv", TABLE, ROWS),
    ("b.csv", "\ufeffNotes of May\n\n" + TABLE + ",\n\n", ROWS),
    ("a.tsv", "a\tb\r\n" + "1\tx y\r\n" * 200, [["1", "x y"]] * 200),
    ("a.jsonl", "\ufeff" + '{"a": [1, "\u2028"]}\r\n\r\n' * 200, [{"a": [1, "\u2028"]}] * 200),
    ("a.fa", ">one two\r\nACGT\r\n;a\r\nAC\r\n\r\n" * 199 + ">last\nA",
     [("one two", "ACGTAC")] * 199 + [("last", "A")]),
], ids=range(5))
def test_records_arrive_whole_and_get_gives_the_bytes_back(grid, tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(text.encode())
    data = grid.put("text", tmp_path / name, shard_size=256)
    assert data.shards > 3 and data.rows == len(expected)
    assert records(data) == expected
    assert command(grid, "get", "text", "-o", "-") == text.encode()


@pytest.mark.parametrize("text, format, first", [
    ("ann,,\nbob,2,3\n", "csv:noheader", ["ann", "", ""]),
    ("id,name,age\n1,Ann\n2,Bob\n3,Cy,40\n", "", ["1", "Ann"]),
    ("price\n1,5\n2,25\n", "csv:header", ["1,5"]),
    ("ann,a;b,1.5\nbob,c;d,2\n", "", ["ann", "a;b", "1.5"]),
])
def test_the_first_row_is_not_lost(grid, tmp_path, text, format, first):
    (tmp_path / "a.csv").write_text(text)
    assert records(grid.put("first", tmp_path / "a.csv", format=format))[0] == first


def test_every_shard_knows_the_header_of_zstd_on_stdin(grid):
    packed = subprocess.run(["zstd"], input=TABLE.encode(), capture_output=True, check=True).stdout
    command(grid, "put", "piped", "-", "--format", "csv", "--shard-size", "1KiB", stdin=packed)
    data = grid.dataset("piped")
    assert data.map(lambda shard: warmgrid.current_shard().columns) == [["id", "note"]] * data.shards
    assert command(grid, "exec", "piped", "--", "printenv", "WARMGRID_HEADER") == b"id,note\n" * data.shards


def test_a_folder_is_its_files(grid, tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("a.bin", "deep/b.bin", ".hidden"):
        (tmp_path / name).write_bytes(b"\0" + name.encode())
    assert records(grid.put("folder", tmp_path, format="files")) == [("a.bin", b"\0a.bin"),
                                                                     ("deep/b.bin", b"\0deep/b.bin")]


def test_appending_adds_rows_of_the_same_kind(grid, tmp_path):
    old = grid.put("grown", np.arange(6).reshape(3, 2))
    new = grid.put("grown", np.arange(6, 10).reshape(2, 2), append=True)
    assert new.map(lambda rows: (warmgrid.current_shard().first_row, rows.sum())) == [(0, 15), (3, 30)]
    assert old.map(np.sum) == [15]
    command(grid, "get", "grown", "-o", tmp_path / "grown.npy")
    assert np.load(tmp_path / "grown.npy").tolist() == np.arange(10).reshape(5, 2).tolist()
    with pytest.raises(warmgrid.InputError):
        grid.put("grown", np.zeros((1, 3)), append=True)
    assert grid.dataset("grown").rows == 5


def test_appended_tables_share_a_header(grid, tmp_path):
    for name, text in {"a": "x,y\n1,2", "b": "x,y\n3,4\n", "c": "y,x\n5,6\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    command(grid, "put", "months", tmp_path / "a.csv")
    command(grid, "put", "months", tmp_path / "b.csv", "--append")
    assert b"y,x" in command(grid, "put", "months", tmp_path / "c.csv", "--append", status=2)
    assert records(grid.dataset("months")) == [["1", "2"], ["3", "4"]]
    assert command(grid, "get", "months", "-o", "-") == b"x,y\n1,2\n3,4\n"
    assert b"another order" in command(grid, "knn", "months", tmp_path / "c.csv", status=2)


def test_every_way_to_save_vectors_gives_the_same_neighbours(grid, tmp_path):
    vectors = np.random.default_rng(1).integers(0, 4000, (300, 4)) / 8
    np.save(tmp_path / "fortran.npy", np.asfortranarray(vectors.astype(">f4")))
    np.savetxt(tmp_path / "clean.csv", vectors, "%g", ",", header="a,b,c,d", comments="")
    clean = (tmp_path / "clean.csv").read_text()
    german = "\ufeffMessung;;;\n" + clean.replace(",", ";").replace(".", ",") + ";;;"
    (tmp_path / "german.csv").write_bytes(german.replace("\n", "\r\n").encode())
    np.column_stack([np.full(300, 4, "i4").view("f4"), vectors.astype("f4")]).tofile(tmp_path / "a.fvecs")
    nearest = np.argsort(((vectors[:, None] - vectors) ** 2).sum(2), kind="stable")[:, :3].tolist()
    for file in sorted(tmp_path.iterdir()):
        command(grid, "put", "vectors", file, "--shard-size", "1KiB")
        lines = command(grid, "knn", "vectors", file, "-k", 3).splitlines()
        assert [list(map(int, line.split())) for line in lines] == nearest, file
        command(grid, "bench", "knn", "vectors", "--seconds", 0.05)
