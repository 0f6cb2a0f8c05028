import bz2
import gzip

import pyarrow as pa
import pytest

from steelyard import InputError
from steelyard.files import read_conll, read_table, source

PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "zst": lambda data: pa.compress(data, "zstd", asbytes=True)}


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("你好", "gbk"), ("日本語", "shift_jis"), ("да", "cp1251"), ("café", "cp1252"), ("é", "cp850")],
)
def test_another_encoding_must_be_named(saved, word, encoding):
    table, tagged = saved(f"text,label\n{word},1\n".encode(encoding)), saved(f"a O\n{word} O".encode(encoding), "a.txt")
    for read, path in ((read_table, table), (read_conll, tagged)):
        with pytest.raises(InputError, match=r"line 2: this is not text in UTF-8.*encoding="):
            read(path)
    assert read_table(table, encoding=encoding).column("text").texts() == [word]
    assert read_conll(tagged, encoding=encoding).words == [["a", word]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("named", [None, "cp1251"])
def test_a_byte_order_mark_settles_the_encoding(saved, encoding, named):
    table = read_table(saved("\ufefftext,label\n語,1\n".encode(encoding)), encoding=named)
    assert (table.names, table.column(1).texts(), table.warnings) == (["text", "label"], ["語"], [])


def test_utf16_without_its_mark_must_be_named(saved):
    path = saved("text,label\na,1\n".encode("utf-16-le"))
    with pytest.raises(InputError, match="encoding="):
        read_table(path)
    assert read_table(path, encoding="utf-16-le").column(1).texts() == ["a"]


@pytest.mark.parametrize("name", ["klingon", "hex", "utf-16"])
def test_an_encoding_that_cannot_serve(saved, name):
    with pytest.raises(InputError, match="encoding="):
        read_table(saved("label\n1\n"), encoding=name)


def test_a_bad_byte_far_down_is_found(saved):
    with pytest.raises(InputError, match="line 1000002: this is not text"):
        read_table(saved(b"text\n" + "é\n".encode() * 1_000_000 + b"\xe9\n"))


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_are_read_whole_or_not_at_all(saved, monkeypatch, suffix):
    packed = PACKERS[suffix](b'{"label": 1}\n' * 100) + PACKERS[suffix](b'{"label": 2}\n')
    assert read_table(saved(packed, f"a.jsonl.{suffix}")).column("label").numbers().sum() == 102
    with pytest.raises(InputError, match="damaged or cut short"):
        read_table(saved(packed[:-5], f"b.jsonl.{suffix}"))
    monkeypatch.setenv("STEELYARD_MAX_UNPACKED_GIB", "0.000001")
    with pytest.raises(InputError, match="unpacks to more than"):
        read_table(saved(packed, "c"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", '\ufefftext,label\n"a, b",1\nc,0\n'),
        ("a.txt", "text  label\na  1\nc  0\n"),
        ("a.json", '{"label": [1, 0]}'),
        ("a.jsonl", '{"label": 1}\n{"label": 0}\n'),
        ("a.txt", "labels\t1 0\npreds\t1 1\n"),
    ],
)
def test_a_mapped_file_reads_as_a_copied_one_does(saved, monkeypatch, name, content):
    monkeypatch.setattr(source, "_MAP_FROM", 1)
    for path in (saved(content, name), saved(gzip.compress(content.encode()), f"{name}.gz")):
        assert read_table(path).find("label", "labels").numbers().tolist() == [1, 0]
