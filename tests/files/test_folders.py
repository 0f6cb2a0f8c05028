import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steelyard import InputError
from steelyard.files import read_table
from tests.text.commands import call, json_of

ROWS = "label,pred\n1,1\n0,1\n"


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def counts(*arguments):
    return {name: found["examples"] for name, found in json_of(call("score", *arguments, "--json"))["sets"].items()}


def save_to_disk(folder, shards=1):
    """The layout of the datasets library, with a cache file that is not part of the set."""
    names = [f"data-{at:05}-of-{shards:05}.arrow" for at in range(shards)]
    fill(
        folder, {"dataset_info.json": "{}", "state.json": json.dumps({"_data_files": [{"filename": n} for n in names]})}
    )
    table = pa.table({"label": [1, 0], "pred": [1, 1]})
    for name in [*names, "cache-1f2e.arrow"]:
        with pa.ipc.new_stream(str(folder / name), table.schema) as writer:
            writer.write_table(table)
    return folder


def dataset_dict(folder, **shards):
    for split, count in shards.items():
        save_to_disk(folder / split, count)
    return fill(folder, {"dataset_dict.json": json.dumps({"splits": list(shards)})})


def test_a_saved_dataset(tmp_path):
    folder = save_to_disk(tmp_path / "run", 2)
    assert counts(folder) == {"run": 4}
    assert len(read_table(folder)) == 4
    (folder / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(InputError, match=r"data-00001-of-00002\.arrow: no such file"):
        read_table(folder)


def test_a_saved_dataset_dict_stands_for_its_validation_splits_or_its_only_one(tmp_path):
    both = dataset_dict(tmp_path / "a", train=3, validation_matched=1, validation_mismatched=2)
    assert counts(both) == {"validation_matched": 2, "validation_mismatched": 4}
    assert counts(dataset_dict(tmp_path / "b", test=1)) == {"test": 2}
    with pytest.raises(InputError, match=r"no split named dev or validation.*\['train', 'test'\]"):
        read_table(dataset_dict(tmp_path / "c", train=1, test=2))
    assert counts(tmp_path / "c" / "test") == {"test": 4}
    with pytest.raises(InputError, match="where one is needed"):
        read_table(both)


@pytest.mark.parametrize("empty", ["", "label,pred\n", gzip.compress(b"")])
def test_parts_as_spark_writes_them(tmp_path, empty):
    parts = {"part-00000-ab-c000.csv": empty, "part-00001-ab-c000.csv": ROWS, "part-00003-ab-c000.csv": ROWS}
    markers = {"_SUCCESS": "", "._SUCCESS.crc": b"crc\0", ".part-00001-ab-c000.csv.crc": b"crc\0\xff"}
    folder = fill(tmp_path / "out.csv", parts | markers)
    assert counts(folder) == {"out": 4}
    assert list(counts(*sorted(folder.glob("[!.]*"))).values()) == [4]


def test_parts_in_partitions_come_in_the_order_of_their_numbers(tmp_path):
    for name, values in {"k=a/part.10": [3], "k=a/part.2": [1, 2], "k=b/part.0": [], "k=b/part.1": [4]}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"value": pa.array(values, pa.int64())}), tmp_path / f"{name}.parquet")
    assert read_table(tmp_path).column("value").numbers().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(("extra", "message"), [("_temporary/0", "not finished"), ("_delta_log/0.json", "Delta")])
def test_parts_that_are_not_the_table(tmp_path, extra, message):
    with pytest.raises(InputError, match=message):
        read_table(fill(tmp_path, {"part-00000.csv": ROWS, extra: ""}))


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        (["00000-of-00003"], r"missing \(number 1, 2\)"),
        (["00000-of-00003", "00002-of-00003"], r"missing \(number 1\)"),
        (["1-of-3", "3-of-3"], r"missing \(number 2\)"),
        (["0-of-1", "0-of-2", "1-of-2"], "two different exports"),
        (["0-of-1-ab", "0-of-1-cd"], "count twice"),
    ],
)
def test_a_series_of_shards_must_be_whole(tmp_path, numbers, message):
    fill(tmp_path, {f"validation-{number}.csv": ROWS for number in numbers})
    for paths in [tmp_path, sorted(tmp_path.iterdir())][: len(numbers)]:
        with pytest.raises(InputError, match=message):
            read_table(paths)


@pytest.mark.parametrize(
    "names", [["a/p-0-of-2", "a/p-1-of-2"], ["a/p-1-of-2", "b/p-2-of-2"], ["a/p-0-of-1", "b/p-0-of-1"]]
)
def test_whole_series_are_read_wherever_they_lie(tmp_path, names):
    fill(tmp_path, {f"{name}.csv": ROWS for name in names})
    assert counts(*sorted(tmp_path.glob("*/*"))) == {"p": 4}


def test_one_shard_named_alone_is_not_called_the_set(tmp_path):
    fill(tmp_path, {"validation-0-of-3.csv": ROWS})
    assert counts(tmp_path / "validation-0-of-3.csv") == {"validation-0-of-3": 2}
