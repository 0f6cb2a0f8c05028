"""Tables written by other libraries, in every form that people save, read back cell for cell."""

import csv
import gzip
import io
import json
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steelyard.files import read_table, source
from tests.files.cells import rows_of, spelled

NAMES = ["id", "text", "label", "score"]
PIECES = ["a", "Film", " ", ",", ";", "|", '"', "'", "NA", "null", "é", "€", "1", "0,5", "=1+1", "\\", "#", "label"]
LABELS = {"digits": ("0", "1"), "floats": ("0.0", "1.0"), "flags": ("false", "true"), "words": ("Negative", "Positive")}


def tables(*more):
    text = st.lists(st.sampled_from([*PIECES, *more]), max_size=6).map("".join)
    score = st.floats(-1e6, 1e6).filter(lambda value: len(repr(value).partition(".")[2]) != 3)
    return st.lists(st.tuples(st.integers(0, 999).map("{:04}".format), text, st.integers(0, 1), score), min_size=1)


def check(table, rows, spelling=("0", "1"), by=NAMES):
    ids, texts, labels, scores = map(list, zip(*rows, strict=True))
    assert table.column(by[0]).texts() == ids
    assert table.column(by[1]).texts() == texts
    assert spelled(table.column(by[2]).labels()) == [spelling[label].removesuffix(".0") for label in labels]
    assert table.column(by[3]).numbers().tolist() == scores
    assert len(table) == len(rows)


def read_bytes(data, suffix, **options):
    return read_table(source.Source("table", suffix, data, options.get("encoding")), **options)


@settings(max_examples=400)
@given(data=st.data())
def test_delimited_text_in_any_mixture_of_habits(data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    encoding = pick("utf-8", "utf-8-sig", "utf-16", "windows-1252")
    rows = data.draw(tables("\n", "\r\n", "\t", *() if encoding == "windows-1252" else ("\x85", "\u2028", "語")))
    separator, end, spelling = pick(",", ";", "\t"), pick("\n", "\r\n", "\r"), LABELS[pick(*LABELS)]
    mark = pick(".", ",")
    header = pick(NAMES, [" ID", "Text ", "LABEL", " Score "], None)
    lines = [[i, text, spelling[label], repr(score).replace(".", mark)] for i, text, label, score in rows]
    for _ in range(pick(0, 1, 2)):
        lines.insert(data.draw(st.integers(0, len(lines))), pick([], ["", "", "", ""], ["  "]))
    title = pick([], [["Results of run 7"], []], [["Results", "", "", ""]]) if header else []
    quoting = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    text = ""
    for line in [*title, *filter(None, [header]), *lines]:
        out = io.StringIO()
        csv.writer(out, delimiter=separator, quoting=quoting).writerow(line)
        text += out.getvalue().removesuffix("\r\n") + end
    content = text.removesuffix(pick("", end)).encode(encoding)
    # A few rows with no header can hold as many stray separators as real ones.
    stated = {} if header or len(rows) > 4 else {"separator": separator}
    if encoding == "windows-1252":
        stated["encoding"] = encoding
    with mock.patch.object(source, "BLOCK", pick(16, source.BLOCK)):
        table = read_bytes(content, pick(".csv", ".tsv", ""), **stated)
        check(table, rows, spelling, NAMES if header else [1, 2, 3, 4])
    assert any("above" in warning for warning in table.warnings) == bool(title)


@settings(max_examples=200)
@given(rows=tables("\x85"), header=st.booleans())
def test_tabs_with_no_quoting_keep_every_row_as_typed(rows, header):
    rows = [*rows, ("0001", 'a " alone', 1, 0.5)]
    lines = [NAMES] * header + [[i, text, str(label), repr(score)] for i, text, label, score in rows]
    check(read_bytes("\n".join(map("\t".join, lines)).encode(), ".tsv"), rows, by=[1, 2, 3, 4])


def write_xlsx(frame, path):
    book = openpyxl.Workbook()
    for row in [["A title"], [], list(frame), *frame.itertuples(index=False)]:
        book.active.append(list(row))
    for cell in book.active["B"]:
        cell.data_type = "s"
    book.save(path)


def write_json(value):
    return lambda frame, path: path.write_text(json.dumps(value(frame), indent=1))


def json_lines(frame):
    return "".join(json.dumps(row) + "\r\n" for row in frame.to_dict("records")).encode()


WRITERS = {
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "table.xlsx": write_xlsx,
    "table.npz": lambda frame, path: np.savez(path, **{name: np.array(frame[name].tolist()) for name in frame}),
    "table.jsonl": lambda frame, path: path.write_bytes(json_lines(frame)),
    "lines.json": lambda frame, path: path.write_bytes(json_lines(frame) + b"\n"),
    "table.jsonl.gz": lambda frame, path: path.write_bytes(gzip.compress(json_lines(frame))),
    "table.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": lambda frame, path: frame.to_csv(path),
    "records.json": write_json(lambda frame: frame.to_dict("records")),
    "wrapped.json": write_json(lambda frame: {"model": "m", "rows": frame.to_dict("records")}),
    "lists.json": write_json(lambda frame: frame.to_dict("list")),
    "columns.json": write_json(lambda frame: frame.to_dict()),
    "index.json": write_json(lambda frame: frame.to_dict("index")),
    "split.json": write_json(lambda frame: frame.to_dict("split")),
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=10)
@given(rows=tables("\n", "語"), copies=st.sampled_from([1, 101]))
def test_other_formats(name, tmp_path, rows, copies):
    rows = [(i, f"<{text}>", label, float(f"{score:.12g}")) for i, text, label, score in rows[:5]] * copies
    if len(rows) == 1 and name == "lines.json":
        rows *= 2  # one object alone is a document
    WRITERS[name](pd.DataFrame(rows, columns=NAMES), tmp_path / name)
    check(read_table(tmp_path / name), rows)


@given(rows=tables(), cut=st.integers(0, 5))
def test_shards_of_different_formats_and_column_orders_are_one_table(tmp_path, rows, cut):
    frame = pd.DataFrame(rows, columns=NAMES)
    frame[:cut].to_csv(tmp_path / "a.csv", index=False)
    frame[cut:][NAMES[::-1]].to_parquet(tmp_path / "b.parquet")
    table = read_table([tmp_path / "a.csv", tmp_path / "b.parquet"])
    check(table, rows)
    assert rows_of(table.head(3)) == rows_of(table)[:3]
