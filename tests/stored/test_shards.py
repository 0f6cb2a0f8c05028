"""Shards that were written in format 1 merge to what that version made of them, which `merged.json` holds."""

import json
import shutil
from pathlib import Path

import pytest

from tests.text.commands import call, json_of

SHARDS = Path(__file__).with_name("format-1") / "shards"


def values(run):
    return {
        name: (each["examples"], each["digest"], {key: metric["value"] for key, metric in each["metrics"].items()})
        for name, each in run["sets"].items()
    }


@pytest.mark.parametrize("task", ["sst2", "ner", "lm"])
def test_shards_of_format_1_merge(task):
    expected = json.loads((SHARDS / task / "merged.json").read_text())
    merged = json_of(call("merge", SHARDS / task / "2", SHARDS / task / "1", "--json"))
    assert (values(merged), merged["signature"]) == (values(expected), expected["signature"])


def test_a_damaged_shard_of_format_1_is_named(tmp_path):
    damaged = shutil.copytree(SHARDS / "sst2" / "1", tmp_path / "1")
    (damaged / "outputs.bin").write_bytes((damaged / "outputs.bin").read_bytes()[:-1] + b"?")
    done = call("merge", damaged, SHARDS / "sst2" / "2")
    assert (done.returncode, "run shard 1/2 again" in done.stderr) == (2, True)
