import csv

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from steelyard.runs.export import safe_name, write_csv


def test_no_cell_or_name_is_a_formula_or_an_escape(tmp_path):
    texts = ["=1+1", " @SUM(A1)", "+cmd", "-2+3", "\t=1", "-1.5", "a=b", "\x1b[2J"]
    table = pa.table({"=text": texts, "label": pa.array(texts).dictionary_encode(), "n": [-1] * 8, "l": [["=a"]] * 8})
    write_csv(table, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    expected = ["'=1+1", "' @SUM(A1)", "'+cmd", "'-2+3", "'\t=1", "-1.5", "a=b", "\\x1b[2J"]
    assert header == ["'=text", "label", "n", "l"]
    assert rows == [[text, text, "-1", '["=a"]'] for text in expected]


@given(st.lists(st.sampled_from(["..", "/", "\\", ".", "a", "C:", "\0", "\n", "é" * 99, "nul", "\udcff"])).map("".join))
def test_any_name_becomes_one_file_in_the_folder(tmp_path, name):
    safe = safe_name(name)
    (tmp_path / safe).touch()
    assert safe in [path.name for path in tmp_path.iterdir()]
    assert safe_name(safe) == safe != safe_name(name + "/")


def test_images_are_left_out(tmp_path):
    write_csv(pa.table({"id": [1], "thumbnail": [b"\xff\xd8"]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == '"id"\n1\n'
