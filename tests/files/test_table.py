import gzip
import hashlib

import pyarrow as pa
import pytest

from steelyard import InputError
from steelyard.files import read_table


def test_columns_by_name_in_any_spelling_or_by_number(saved):
    table = read_table(saved("Gold Label,pred\n1,0\n"))
    assert table.column("gold_label") == table.column(" GOLD LABEL") == table.column(1) == table.column("1")
    assert table.find("truth", "pred").name == "pred"
    assert table.find("truth") is None


@pytest.mark.parametrize(
    ("content", "which", "message"),
    [
        ("label,pred\n1,0\n", "lable", "--target: .* no column 'lable'.*did you mean 'label'"),
        ("label,pred\n1,0\n", 3, "from 1 to 2"),
        ("label,pred\n1,0\n", 0, "from 1 to 2"),
        ("1,0\n0,0\n", "label", "has no header"),
        ("label,label,pred\n1,0,1\n", "label", "columns 1 and 2 are both named"),
    ],
)
def test_a_column_that_cannot_be_found(saved, content, which, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(content)).column(which, "--target")


def test_a_bad_cell_in_a_later_shard_names_that_shard(saved):
    table = read_table([saved("label,score\n1,0.5\n", "a.csv"), saved("score,label\n0.5,1\nx,0\n0.1,1\n", "b.csv")])
    with pytest.raises(InputError, match=r"b.csv, line 3, column 1 \('score'\): 'x'"):
        table.column("score").numbers()
    assert table.head(2).column("score").numbers().tolist() == [0.5, 0.5]


def test_shards_need_the_same_columns_and_come_once(saved):
    first = saved("label,score\n1,0.5\n", "a.csv")
    with pytest.raises(InputError, match=r"b.csv has no column 2 \('score'\)"):
        read_table([first, saved("label,other\n1,0.5\n", "b.csv")]).column("score").numbers()
    with pytest.raises(InputError, match="given twice"):
        read_table([first, first])


def test_the_hash_is_of_the_unpacked_content(saved):
    content = b"label\n1\n"
    assert read_table(saved(gzip.compress(content), "a.gz")).sha256 == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"", "a.csv", "is empty"),
        (b"\n , \n", "a.csv", "is empty|has no rows"),
        (b"label,pred\n", "a.csv", "has no rows"),
        (b"[]", "a.json", "has no rows"),
        (gzip.compress(b"label\n1\n" * 50)[:-9], "a.csv.gz", "gzip data is damaged"),
        (b"PAR1 and no more", "a.parquet", "cannot be read as Parquet"),
        (b"not a zip", "a.xlsx", "cannot be read as xlsx"),
        (b"\x80\x04\x95", "a.pkl", "pickle"),
        ("label\n1\n".encode("utf-16")[:-1], "a.csv", "encoding="),
        (b"labels\t1 0 1\npreds\t1 0\n", "a.txt", "3 labels and 2 preds"),
    ],
)
def test_files_that_hold_no_table(saved, content, name, message):
    with pytest.raises(InputError, match=message):
        len(read_table(saved(content, name)))


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    (tmp_path / "results.csv").touch()
    with pytest.raises(InputError, match=r"did you mean .*results.csv"):
        read_table(tmp_path / "result.csv")
    with pytest.raises(InputError, match="has no file named dev"):
        read_table(tmp_path)


def test_an_arrow_table_is_read_as_it_is():
    rows = pa.table({"Gold Label": ["a", "b", "a"], "out": [{"score": 0.5}, {"score": 1.0}, {"score": None}]})
    table = read_table(rows)
    assert (table.names, table.column("gold_label").labels().names) == (["Gold Label", "out.score"], ["a", "b"])
    assert table.sha256 == read_table(pa.concat_tables([rows[:1], rows[1:]])).sha256 != read_table(rows[:2]).sha256
    with pytest.raises(InputError, match="the table, row 3, column 2"):
        table.column("out.score").numbers()
