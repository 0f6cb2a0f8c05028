import pyarrow as pa
import pytest

from steelyard import InputError
from steelyard.files import read_table

TABLE = pa.table({"out": [{"score": 0.5}, {"score": 0.25}, {"score": 1.0}], "label": ["a", "b", "a"]})


def written(table, new_writer=pa.ipc.new_stream, compression=None):
    sink = pa.BufferOutputStream()
    with new_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=2)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("new_writer", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize(("name", "compression"), [("a.arrow", None), ("a.feather", "lz4"), ("a", "zstd")])
def test_files_and_streams(saved, new_writer, name, compression):
    table = read_table(saved(written(TABLE, new_writer, compression), name))
    assert table.column("out.score").numbers().tolist() == [0.5, 0.25, 1]
    assert table.column("label").texts() == ["a", "b", "a"]


def test_string_views_as_polars_writes_them(saved):
    words = pa.array(["a", "b"], pa.string_view())
    columns = {"plain": words, "coded": pa.DictionaryArray.from_arrays([0, 1], words)}
    columns["lists"] = pa.LargeListArray.from_arrays([0, 1, 2], words)
    table = read_table(saved(written(pa.table(columns), pa.ipc.new_file), "a.arrow"))
    assert table.column("plain").labels().names == table.column("coded").labels().names == ["a", "b"]
    assert table.column("lists").lists() == [["a"], ["b"]]


@pytest.mark.parametrize("content", [written(TABLE[:2])[:-8], written(TABLE, pa.ipc.new_file)[:-8], b"label\n1\n"])
def test_a_file_that_is_cut_short_is_refused(saved, content):
    with pytest.raises(InputError, match="save it again"):
        read_table(saved(content, "a.arrow"))
