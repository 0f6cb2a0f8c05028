"""Whatever the bytes, the readers give a table or an InputError, and their two CSV parsers agree.

test_fuzz.py runs a seeded sample. For a coverage-guided search: pip install atheris, then
`python -m tests.files.fuzz -max_total_time=60`.
"""

import sys
from contextlib import suppress

SUFFIXES = [".csv", ".tsv", ".txt", ".json", ".jsonl", ".conll"]
SEEDS = [
    b'Title\n\nid,text,label,score\n007,"a, ""b""\nc",1,0.5\n\n,,,\n008,d,0,"1,5"\n',
    b'sentence\tlabel\r\n"no close\t1\r\nplain\t0\r\nends here"\t1\r\n',
    b"sep=;\nlabel;probs\n1;[0.1, 0.9]\n0;['a' 'b']\n",
    b'{"label": 1, "out": {"probs": [0.1, 0.9]}, "tags": ["O"]}\n{"label": "a", "out": null}\n',
    b'{"columns": ["label", "pred"], "data": [[1, 0.5], [true, "\\ud800"]]}',
    b'{"label": {"0": 1, "1": [[2], []]}, "pred": {"0": 1e400}}',
    b'id;risk;sum\n1;12,5 %;1.234\n2;#N/A;(5)\n3;0,5;"$ -"\nTotal;;1.229\nMean;13%;614,5\n',
    b"labels\t1 0 1\npreds\t1 1 0\n",
    b"-DOCSTART- O\n\n# note\nAda B-PER\nNew York\tO\n",
]


def read_anything(data):
    from steelyard import InputError
    from steelyard.files import read_conll, read_table
    from steelyard.files.conll import looks_like_conll
    from steelyard.files.formats.delimited import DelimitedPart
    from steelyard.files.source import Source

    if len(data) < 2:
        return
    suffix = SUFFIXES[data[0] % len(SUFFIXES)]
    with suppress(InputError):
        looks_like_conll(Source("f", suffix, data[1:]))
        read_conll(Source("f", suffix, data[1:])).tags()
    with suppress(InputError):
        table = read_table(Source("f", suffix, data[1:]))
        part = table.store.parts[0]
        part.doubt = None
        for number in range(min(len(table.names), 3)):
            column = table.column(number + 1)
            for convert in (column.numbers, column.labels, column.lists, column.vectors, column.keys, column.texts):
                with suppress(InputError):
                    result = convert()
                    assert len(getattr(result, "codes", result)) == len(table)
            column.where(len(column.strings("")) - 1)
            if isinstance(part, DelimitedPart):
                assert column.texts() == [cells[number] for *_, cells in part.rows()]


if __name__ == "__main__":
    import tempfile
    from pathlib import Path

    import atheris

    with atheris.instrument_imports(include=["steelyard"]):
        from steelyard.files.formats import delimited, json_rows  # noqa: F401
    with tempfile.TemporaryDirectory() as corpus:
        for at, seed in enumerate(SEEDS):
            for first in range(len(SUFFIXES)):
                Path(corpus, f"{at}-{first}").write_bytes(bytes([first]) + seed)
        atheris.Setup([*sys.argv, "-max_len=300", corpus], read_anything)
        atheris.Fuzz()
