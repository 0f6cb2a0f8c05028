import gzip
import io

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steelyard import InputError
from steelyard.files import limits, read_conll, read_table, source


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_line_length(saved, monkeypatch, name):
    monkeypatch.setattr(source, "BLOCK", 100)
    monkeypatch.setattr(limits, "LINE_BYTES", 1000)
    line = '{{"text": "{}"}}\n' if name == "a.jsonl" else "text {}\n"
    assert read_table(saved(line.format("a") + line.format("a" * 980), name), header=False)
    with pytest.raises(InputError, match="line 2: longer than the limit"):
        len(read_table(saved(line.format("a") + line.format("a" * 1001) + line.format("a"), name)))


def test_a_cell_of_several_megabytes_is_within_the_limit(saved):
    text = "word, " * 1_000_000
    assert read_table(saved(f'text,label\n"{text}",1\nshort,0\n')).column("text").texts() == [text, "short"]


@pytest.mark.parametrize("depth", [limits.NESTING + 1, 100_000])
@pytest.mark.parametrize("before", [0, 150])
def test_nesting(saved, depth, before):
    with pytest.raises(InputError, match=f"line {before + 1}: .*nested deeper"):
        read_table(saved('{"a": [1]}\n' * before + '{"a": ' + "[" * depth + "]" * depth + "}\n", "a.jsonl"))


def test_columns(saved):
    with pytest.raises(InputError, match="100,000 columns"):
        read_table(saved("a," * limits.COLUMNS + "a\n"))
    with pytest.raises(InputError, match="100,000 columns"):
        read_conll(saved("a " * limits.COLUMNS + "O\n"))


def test_classes(saved, monkeypatch):
    monkeypatch.setattr(limits, "CLASSES", 10)
    with pytest.raises(InputError, match="limit of 10 classes"):
        read_table(saved("label\n" + "".join(f"c{at}\n" for at in range(11)))).column(1).labels()


def test_unpacked_size(saved, tmp_path, monkeypatch):
    paths = [saved(gzip.compress(b"label\n" + b"1\n" * 600_000), "a.gz"), tmp_path / "a.npz", tmp_path / "a.parquet"]
    np.savez_compressed(paths[1], label=np.zeros(200_000))
    pq.write_table(pa.table({"label": ["a" * 2000] * 1000}), paths[2])
    assert [len(read_table(path)) for path in paths] == [600_000, 200_000, 1000]
    monkeypatch.setenv("STEELYARD_MAX_UNPACKED_GIB", "0.001")
    for path in paths:
        with pytest.raises(InputError, match=r"unpacks to more than the limit of 0\.001 GiB"):
            len(read_table(path))


def test_small_files_that_claim_a_vast_size(saved, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "label", 1
    book.save(tmp_path / "a.xlsx")
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(claim, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    for path in (tmp_path / "a.xlsx", saved(claim.getvalue(), "a.npy")):
        with pytest.raises(InputError, match="unpacks to more than"):
            read_table(path)


def test_a_packed_line_without_end_is_refused_before_it_is_held(saved):
    with pytest.raises(InputError, match="longer than the limit"):
        source.open_source(saved(gzip.compress(b"a" * (1 << 20)) * 70, "a.csv.gz"))
