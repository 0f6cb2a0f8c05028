import shutil

import pytest

import steelyard as sy
from tests.text import tiny
from tests.text.commands import call, json_of


def job(kind, tmp_path):
    (tmp_path / "book.txt").write_text(" ".join(tiny.sentences(40)))
    model, *data = {
        "sst2": (tiny.saved(), tiny.reviews(tmp_path / "a.tsv"), tiny.reviews(tmp_path / "b.tsv", seed=1)),
        "ner": (tiny.saved("bert", "TokenClassification", tiny.TAGS), tiny.tagged(tmp_path / "dev.txt")[0]),
        "lm": (tiny.saved("gpt2", "CausalLM"), tmp_path / "book.txt"),
    }[kind]
    return ["eval", model, *data, "--task", kind, "--workers", 1, "--max-length", 10, "--batch-tokens", 30, "--json"]


def shards(arguments, tmp_path, names):
    folders = [tmp_path / f"shard{name.replace('/', 'of')}" for name in names]
    return folders, [json_of(call(*arguments, "--shard", n, "--out", f)) for n, f in zip(names, folders, strict=True)]


@pytest.mark.parametrize(("kind", "first"), [("sst2", 1), ("ner", 0), ("lm", 1)])
def test_shards_merge_to_the_whole_run_without_the_data(kind, first, tmp_path):
    arguments = job(kind, tmp_path)
    whole = json_of(call(*arguments, "--out", tmp_path / "whole"))
    folders, parts = shards(arguments, tmp_path, [f"{first + index}/3" for index in range(3)])
    assert sum(part["timing"]["batches_run"] for part in parts) == whole["timing"]["batches_run"]
    for path in [*tmp_path.glob("*.t*")]:
        path.unlink()
    merged = json_of(call("merge", *folders[::-1], "--out", tmp_path / "merged", "--json"))
    assert (merged["sets"], merged["signature"]) == (whole["sets"], whole["signature"])
    for path in [*(tmp_path / "whole").rglob("*.csv"), *(tmp_path / "whole").glob("*.txt")]:
        assert path.read_bytes() == (tmp_path / "merged" / path.relative_to(tmp_path / "whole")).read_bytes()


def test_missing_foreign_repeated_and_damaged_shards_are_named(tmp_path):
    arguments = job("sst2", tmp_path)
    (one, two, three, of_two), _ = shards(arguments, tmp_path, ["1/3", "2/3", "3/3", "2/2"])
    [other], _ = shards([*arguments, "--dtype", "bf16"], tmp_path / "other", ["2/3"])
    damaged = shutil.copytree(two, tmp_path / "damaged")
    (damaged / "outputs.parquet").write_bytes((two / "outputs.parquet").read_bytes()[:-1])
    for parts, message in [
        ([one, three], "missing: 2/3"),
        ([other, one, three], f"{other} (it differs in: dtype)"),
        ([one, of_two, three], f"{of_two} (it differs in: shard)"),
        ([one, two, two, three], "are both shard 2/3"),
        ([one, damaged, three], "run shard 2/3 again"),
        ([one, tmp_path / "nothing"], "does not exist"),
    ]:
        done = call("merge", *parts, "--out", tmp_path / "merged")
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
        assert not (tmp_path / "merged").exists()


def test_records_made_apart_merge_with_each_example_once(tmp_path):
    preds, target = [1, 0, 1, 1, 0], [1, 1, 1, 0, 0]
    files = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for file, span in zip(files, (slice(0, 3), slice(2, 5)), strict=True):
        sy.evaluate(["accuracy"], preds=preds[span], target=target[span], ids=range(5)[span]).record.save(file)
    found = json_of(call("merge", *files, "--expect", 5, "--out", tmp_path / "out", "--json"))["sets"]["merged"]
    whole = sy.evaluate(["accuracy"], preds=preds, target=target, ids=range(5))
    assert (found["digest"], found["metrics"]["accuracy"]["value"], found["repeats"]) == (whole.digest, 0.6, 1)
    assert "f1" in call("merge", tmp_path / "out", "--metrics", "f1").stdout
    assert call("merge", files[0], "--expect", 5).returncode == 2


def scored(tmp_path, name, rows, *more):
    (tmp_path / f"{name}.csv").write_text(rows)
    assert call("score", tmp_path / f"{name}.csv", *more, "--out", tmp_path / name).returncode == 0
    return tmp_path / name


def test_folders_that_score_wrote_merge_to_the_score_of_all_their_files(tmp_path):
    one, two = scored(tmp_path, "a", "id,value\n1,2\n2,3\n"), scored(tmp_path, "b", "id,value\n3,7\n")
    whole = json_of(call("score", tmp_path / "a.csv", tmp_path / "b.csv", "--json"))["sets"]["a"]
    merged = json_of(call("merge", one, two, "--json"))["sets"]["merged"]
    assert (merged["digest"], merged["metrics"]["mean"]["value"]) == (whole["digest"], 4)


def test_parts_that_would_be_miscounted_are_refused(tmp_path):
    plain = scored(tmp_path, "a", "value\n2\n3\n")
    several = scored(tmp_path, "b", "value\n7\n", f"test={tmp_path / 'a.csv'}")
    for arguments, message in [
        ([plain, plain], "given twice"),
        ([plain, scored(tmp_path, "copy", "value\n2\n3\n")], "holds the same rows as"),
        ([several, plain / "sets/a/record.parquet"], "has several sets"),
        ([tmp_path / "a.csv", tmp_path / "b.csv"], "`steelyard score`"),
        ([plain, "--expect", 1], "pass --ids"),
    ]:
        done = call("merge", *arguments)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_leaderboard_is_not_taken_for_a_part(tmp_path):
    one, two = scored(tmp_path, "a", "id,value\n1,2\n2,3\n"), scored(tmp_path, "b", "id,value\n1,4\n2,7\n")
    board = tmp_path / "board"
    ranked = call("leaderboard", one, two, "--metrics", "mean", "--higher-is-better", "mean", "--out", board)
    assert ranked.returncode == 0, ranked.stderr
    for parts in ([board], [one, board]):
        done = call("merge", *parts)
        assert (done.returncode, "holds a leaderboard" in done.stderr) == (2, True), done.stderr
