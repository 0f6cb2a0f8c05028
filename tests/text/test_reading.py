"""`eval` reads its data before any model loads, by the rules of `score`."""

import pyarrow as pa
import pytest

import steelyard as sy
from steelyard.runner.sets import read_sets
from steelyard.runner.settings import Settings


@pytest.mark.parametrize(("limit", "count"), [(None, 6), (7, 6), (2, 2)])
def test_regression_leaves_out_a_row_of_sums(tmp_path, limit, count):
    values = [1.5, 2, 4.25, 3, 0.5, 5]
    (tmp_path / "dev.csv").write_text("text,label\n" + "".join(f"a,{value}\n" for value in [*values, sum(values)]))
    examples = read_sets(tmp_path, Settings.of(task="regression", limit=limit))["dev"]
    assert examples.table["target"].to_pylist() == values[:count]
    assert "line 8" in examples.warnings[0]


@pytest.mark.parametrize("task", ["lm", "ner"])
def test_plain_text_in_another_encoding_is_refused(tmp_path, task):
    (tmp_path / "dev.txt").write_bytes("你好 O\n".encode("gbk"))
    with pytest.raises(sy.InputError, match="encoding="):
        sy.text.evaluate(tmp_path, tmp_path / "dev.txt", task=task)


def test_an_arrow_file_is_a_table_of_documents(tmp_path):
    table = pa.table({"text": ["a b", "c"]})
    with pa.ipc.new_stream(str(tmp_path / "dev.arrow"), table.schema) as writer:
        writer.write_table(table)
    assert read_sets(tmp_path, Settings.of(task="lm"))["dev"].table["text"].to_pylist() == ["a b", "c"]


def test_shards_of_two_data_sets_are_not_joined(tmp_path):
    for folder in ("mnli", "qnli"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "validation-0-of-1.csv").write_text("text,label\na,1\n")
    with pytest.raises(sy.InputError, match="two sets are named 'validation'"):
        sy.text.evaluate(tmp_path, sorted(tmp_path.glob("*/*")))
