import gzip
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import binomtest

import steelyard as sy
from tests.runs.log_files import TIME, harness, inspect_log, repack_with_zstd, save_eval, save_json
from tests.text.commands import call


def command(*arguments):
    """Return a command's status, and its JSON or else all that it printed."""
    ran = call(*arguments)
    return ran.returncode, json.loads(ran.stdout) if "--json" in arguments else " ".join(
        (ran.stdout + ran.stderr).split()
    )


def samples_of(folder, task="quiz"):
    return folder / "tiny" / f"samples_{task}_{TIME}.jsonl"


def edit_lines(path, edit):
    path.write_text("".join(json.dumps(each) + "\n" for each in edit(list(map(json.loads, path.open())))))


def test_each_filter_is_a_metric_over_all_questions(tmp_path):
    columns = {"exact_match,strict": [1, 0, 0, 0], "exact_match,loose": [1, 1, 1, 0], "odd,none": [3, 4, 5, 8]}
    report = sy.read_log(harness(tmp_path, {"quiz": columns})).sets["quiz"]
    assert dict(report) == {"exact_match/strict": 0.25, "exact_match/loose": 0.75, "odd": 5}
    assert (report.examples, report.repeats, report.warnings) == (4, 0, ())
    assert report.greater_is_better == {"exact_match/strict": True, "exact_match/loose": True, "odd": False}


def test_versions_that_name_no_filter_are_read_in_the_order_of_their_results(tmp_path):
    folder = harness(tmp_path, {"quiz": {"exact_match,strict": [1, 0], "exact_match,loose": [1, 1]}})
    edit_lines(
        samples_of(folder), lambda rows: [{k: row[k] for k in row.keys() - {"filter", "metrics"}} for row in rows]
    )
    assert dict(sy.read_log(folder).sets["quiz"]) == {"exact_match/strict": 0.5, "exact_match/loose": 1}


@pytest.mark.parametrize("model", [".__base", "..__models__base"])
def test_the_run_of_a_model_that_was_given_by_a_relative_path_is_found(tmp_path, model):
    harness(tmp_path, {"quiz": {"acc,none": [0, 0, 0, 0]}}, model=".ipynb_checkpoints")
    folder = harness(tmp_path, {"quiz": {"acc,none": [1, 0, 1, 1]}}, model=model)
    assert sy.read_log(folder).sets["quiz"]["acc"] == 0.75


def test_a_run_is_found_by_any_of_its_paths_and_when_compressed(tmp_path):
    folder = harness(tmp_path, {"quiz": {"acc,none": [1, 0, 1, 1]}})
    samples, results = samples_of(folder), folder / "tiny" / f"results_{TIME}.json"
    assert {sy.read_log(path).sets["quiz"]["acc"] for path in (folder, samples.parent, results, samples)} == {0.75}
    samples.with_suffix(".jsonl.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + samples.read_bytes()))
    samples.unlink()
    assert sy.read_log(folder).sets["quiz"]["acc"] == 0.75


def test_right_or_wrong_scores_get_flips_mcnemar_and_the_changed_examples(tmp_path):
    old = {"acc,none": [1] * 9 + [0] * 3, "acc_norm,none": [1] * 12}
    new = {"acc,none": [0] * 7 + [1] * 3 + [0] * 2, "acc_norm,none": [1] * 11 + [0]}
    a, b = harness(tmp_path / "a", {"quiz": old}), harness(tmp_path / "b", {"quiz": new})
    edit_lines(samples_of(b), reversed)
    result = command("compare", a, b, "--json")[1]["sets"]["quiz"]
    assert (result["flips"], result["broken"], result["fixed"]) == (8, 7, 1)
    assert result["flips_by_metric"]["acc_norm"] == {"flips": 1, "broken": 1, "fixed": 0}
    assert result["metrics"]["acc"]["p"] == pytest.approx(binomtest(1, 8).pvalue)
    shown = {"id": 9, "change": "fixed", "text": "quiz question 9", "target": "yes", "a": "answer 0", "b": "answer 1"}
    assert shown in result["changed"]


def test_a_small_loss_on_many_tasks_shows_only_in_the_pooled_test(tmp_path):
    old = {f"subject{at}": {"acc,none": [1] * 30 + [0] * 20} for at in range(20)}
    new = {name: {"acc,none": [0] * 3 + [1] * 28 + [0] * 19} for name in old}
    a, b = harness(tmp_path / "a", old), harness(tmp_path / "b", new)
    status, result = command("compare", a, b, "--margin", "0.01", "--json")
    assert {each["verdict"] for each in result["sets"].values()} == {"inconclusive"}
    assert (status, result["verdict"], result["pooled"]["examples"]) == (1, "fail", 1000)
    assert result["pooled"]["difference"] == pytest.approx(-0.04)
    assert result["pooled"]["p"] == pytest.approx(binomtest(20, 80).pvalue)
    said = command("compare", a, b, "--margin", "0.01")[1]
    assert "of the 20 sets: 20 inconclusive" in said and "Changed examples" not in said
    status, result = command("compare", a, b, "--margin", "0.07", "--json")
    assert (status, result["pooled"]["verdict"]) == (3, "pass")  # One task may still have lost more.


def test_other_documents_are_refused(tmp_path):
    a, b = (harness(tmp_path / name, {"quiz": {"acc,none": [1, 0, 1]}}) for name in "ab")
    edit_lines(samples_of(b), lambda rows: [rows[0], {**rows[1], "doc": {"question": "another"}}, rows[2]])
    status, said = command("compare", a, b)
    assert status == 2 and "1 of the 3 examples differ (ids 1)" in said


def test_fewer_samples_than_the_runs_are_reported_wherever_the_scores_go(tmp_path):
    folder = harness(tmp_path / "log", {"quiz": {"acc,none": [1, 0, 1, 1]}, "gone": {"acc,none": [1]}})
    edit_lines(samples_of(folder), lambda rows: rows[:2])
    samples_of(folder, "gone").unlink()
    with pytest.warns(sy.SteelyardWarning, match="quiz has 2 of 4 samples, gone has 0 of 1"):
        assert sy.read_log(folder).sets["quiz"]["acc"] == 0.5
    assert "quiz has 2 of 4" in command("score", folder, "--out", tmp_path / "run")[1]
    assert "quiz has 2 of 4" in command("compare", folder, tmp_path / "run")[1]
    assert command("report", folder)[0] == 0
    assert "quiz has 2 of 4" in (folder / "report.html").read_text()


def test_scores_that_are_not_means_are_those_of_their_own_libraries(tmp_path):
    import sacrebleu
    from sklearn.metrics import f1_score, matthews_corrcoef

    gold, pred = [1, 1, 0, 0, 1], [1, 0, 0, 1, 1]
    references = [f"the cat number {at} sat on the mat" for at in range(5)]
    texts = [f"a cat number {at} sat on {['the', 'a'][at % 2]} mat" for at in range(5)]
    losses = [[-4.0, 2], [-9.0, 5], [-1.0, 1], [-2.0, 1], [-4.0, 1]]
    cases = {
        "f1": ("f1", zip(gold, pred, strict=True), f1_score(gold, pred)),
        "mcc": ("matthews_corrcoef", zip(gold, pred, strict=True), matthews_corrcoef(gold, pred)),
        "bleu": ("bleu", zip(references, texts, strict=True), sacrebleu.corpus_bleu(texts, [references]).score),
        "chrf": ("chrf", zip(references, texts, strict=True), sacrebleu.corpus_chrf(texts, [references]).score),
        "perplexity": ("perplexity", [loss for loss, _ in losses], math.exp(4)),
        "word_perplexity": ("weighted_perplexity", losses, math.exp(2)),
        "by_instruction": ("def flat(items): ...", [[True], [True, False], [False], [True], [True]], 4 / 6),
    }
    folder = harness(
        tmp_path,
        {"quiz": {f"{name},none": list(values) for name, (_, values, _) in cases.items()}},
        stated={f"{name},none": score for name, (*_, score) in cases.items()},
        aggregations={name: aggregation for name, (aggregation, *_) in cases.items()},
    )
    report = sy.read_log(folder).sets["quiz"]
    assert dict(report) == pytest.approx({name: score for name, (*_, score) in cases.items()})
    assert {change.difference for change in sy.compare(report, report).metrics.values()} == {0}


@pytest.mark.parametrize(("aggregation", "why"), [("median", "lacks its aggregation"), ("def top(): ...", "give 2 ")])
def test_a_score_that_the_samples_do_not_reproduce_is_left_out(tmp_path, aggregation, why):
    columns = {"acc,none": [1, 0, 1], "own,none": [1, 1, 4]}
    folder = harness(tmp_path, {"quiz": columns}, stated={"own,none": 1}, aggregations={"own": aggregation})
    with pytest.warns(sy.SteelyardWarning, match=f"own of quiz was left out.*{why}"):
        assert list(sy.read_log(folder).sets["quiz"]) == ["acc"]


def test_several_runs_in_one_folder_are_one_only_if_their_tasks_differ(tmp_path):
    harness(tmp_path, {"quiz": {"acc,none": [1, 0]}})
    harness(tmp_path, {"test": {"acc,none": [1, 1]}}, time="2025-02-02T03-04-05.1")
    assert list(sy.read_log(tmp_path).sets) == ["quiz", "test"]
    harness(tmp_path, {"quiz": {"acc,none": [1, 1]}}, time="2025-03-02T03-04-05.1")
    with pytest.raises(sy.InputError, match=r"(?s)several runs.*results_2025-03-02"):
        sy.read_log(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "line 2: cannot be read"),
        (lambda path: path.write_text('{"doc_id": 0}\n'), "line 1: .* lacks 'doc'"),
        (lambda path: path.write_text("[" * 100_000), "nested deeper"),
        (lambda path: path.write_text(""), "are empty"),
        (lambda path: edit_lines(path, lambda rows: [*rows, {**rows[0], "acc": 0}]), "line 3: .* another acc"),
        (lambda path: path.unlink(), "--log_samples"),
        (lambda path: path.with_name(f"results_{TIME}.json").write_text('{"results": {"qu'), "damaged"),
    ],
)
def test_a_damaged_harness_log_is_a_clear_error(tmp_path, damage, message):
    damage(samples_of(harness(tmp_path, {"quiz": {"acc,none": [1, 0]}})))
    with pytest.raises(sy.InputError, match=message):
        sy.read_log(tmp_path)


def test_newer_logs_are_refused(tmp_path):
    newer = harness(tmp_path / "a", {"quiz": {"acc,none": [1]}}, lm_eval_version="1.0.0")
    for path in (newer, save_eval(tmp_path / "b.eval", inspect_log("C", 1, version=3))):
        with pytest.raises(sy.InputError, match="upgrade Steelyard"):
            sy.read_log(path)


def test_inspects_formats_give_one_report(tmp_path):
    log = inspect_log("CIPCN", 0.5)
    zstd = repack_with_zstd(save_eval(tmp_path / "c.eval", log))
    paths = save_json(tmp_path / "a.json", log), save_eval(tmp_path / "b.eval", log), zstd
    reports = [sy.read_log(path).sets["quiz"] for path in paths]
    assert [dict(report) for report in reports] == [{"match/accuracy": 0.5}] * 3
    assert len({report.digest for report in reports}) == 1


def test_epochs_do_not_narrow_the_interval(tmp_path):
    def compared(epochs):
        sides = ["C"] * 30 + ["I"] * 10, ["I"] * 6 + ["C"] * 26 + ["I"] * 8
        logs = [inspect_log([grade * epochs for grade in side], side.count("C") / 40) for side in sides]
        reports = [sy.read_log(save_json(tmp_path / "log.json", log)).sets["quiz"] for log in logs]
        return sy.compare(*reports).metrics["match/accuracy"]

    assert compared(5) == compared(1)


def test_another_reducer_is_read_from_the_logs_reductions(tmp_path):
    log = inspect_log(["CI", "II"], 0.25)
    best = {"name": "match", "scorer": "match", "reducer": "max", "metrics": {"accuracy": {"value": 0.5}}}
    log["results"]["scores"].append(best)
    reduced = [{"sample_id": 1, "value": "C"}, {"sample_id": 2, "value": "I"}]
    log["reductions"] = [{"scorer": "match", "reducer": "max", "samples": reduced}]
    report = sy.read_log(save_json(tmp_path / "log.json", log)).sets["quiz"]
    assert dict(report) == {"match/accuracy": 0.25, "match/accuracy/max": 0.5}


def test_an_inspect_run_that_broke_off_is_read_as_far_as_it_came(tmp_path):
    log = inspect_log("CICC", None, results=None)
    del log["samples"][3]
    with pytest.warns(sy.SteelyardWarning, match="quiz has 3 of 4 samples"):
        run = sy.read_log(save_eval(tmp_path / "log.eval", log, header="_journal/start.json"))
    assert run.sets["quiz"]["match/accuracy"] == 2 / 3


def test_a_damaged_or_huge_archive_is_a_clear_error(tmp_path, monkeypatch):
    path = repack_with_zstd(save_eval(tmp_path / "log.eval", inspect_log("CI", 0.5)))
    whole = path.read_bytes()
    for damaged in (whole[:200], whole[:80] + b"?" + whole[81:], b""):
        path.write_bytes(damaged)
        with pytest.raises(sy.InputError, match="cannot be read"):
            sy.read_log(path)
    path.write_bytes(whole)
    monkeypatch.setenv("STEELYARD_MAX_UNPACKED_GIB", "1e-7")
    with pytest.raises(sy.InputError, match="more than the limit"):
        sy.read_log(path)


def test_score_takes_a_logs_own_metrics_and_directions(tmp_path):
    log = inspect_log("CI", 0.5)
    for sample, value in zip(log["samples"], (3, 5), strict=True):
        sample["scores"]["judge"] = {"value": {"length": value}}
    log["results"]["scores"].append({"name": "length", "scorer": "judge", "metrics": {"mean": {"value": 4}}})
    path, name = save_json(tmp_path / "log.json", log), "judge/length/mean"
    assert "did you mean 'match/accuracy'" in command("score", path, "--metrics", "accuracy")[1]
    assert command("compare", path, path, "--margin", "0.1")[0] == 2
    command("score", path, "--metrics", name, "--lower-is-better", name, "--out", tmp_path / "run")
    result = command("compare", tmp_path / "run", tmp_path / "run", "--json")[1]["sets"]["quiz"]["metrics"]
    assert (list(result), result[name]["a"], result[name]["greater_is_better"]) == ([name], 4, False)


def test_logs_of_several_seeds_get_a_pooled_test_and_a_page(tmp_path):
    def seeds(side, lost):
        runs = [[0] * (lost + seed % 2) + [1] * (30 - lost - seed % 2) + [0] * 20 for seed in range(5)]
        tasks = [{f"subject{at}": {"acc,none": np.roll(run, at).tolist()} for at in range(10)} for run in runs]
        return ",".join(str(harness(tmp_path / f"{side}{seed}", own)) for seed, own in enumerate(tasks))

    a, b = seeds("a", 0), seeds("b", 3)
    status, result = command("compare", a, b, "--margin", "0.01", "--json")
    assert {each["verdict"] for each in result["sets"].values()} == {"inconclusive"}
    assert (status, result["pooled"]["broken"], len(result["pooled"]["seeds"]["a"])) == (1, 40, 5)
    assert result["pooled"]["difference"] == pytest.approx(-0.06)
    assert command("report", a, b, "-o", tmp_path / "page.html")[0] == 0
    assert "Pooled over 10 sets" in (tmp_path / "page.html").read_text()


def test_documents_that_tasks_share_count_once_in_the_pooled_test(tmp_path):
    def log(side, grades):
        folder = harness(tmp_path / side, {task: {"acc,none": grades} for task in "wxyz"})
        for task in "wxyz":
            edit_lines(samples_of(folder, task), lambda lines: [each | {"doc": [each["doc_id"]]} for each in lines])
        return folder

    a, b = log("a", [1] * 60 + [0] * 40), log("b", [0] * 8 + [1] * 56 + [0] * 36)
    pooled = command("compare", a, b, "--json")[1]["pooled"]
    assert binomtest(16, 48).pvalue < 0.05 < pooled["p"]
    assert pooled["interval"][1] > 0


def test_each_task_takes_the_named_metrics_that_it_has(tmp_path):
    tasks = {"pick": {"acc,none": [1, 0] * 5, "acc_norm,none": [1] * 10}, "say": {"exact_match,strict": [1, 0] * 5}}
    a, b, c = (harness(tmp_path / side, tasks) for side in "abc")
    for baseline in (a, f"{a},{c}"):
        sets = command("compare", baseline, b, "--margin", "acc=0.1,exact_match/strict=0.2", "--json")[1]["sets"]
        assert [[each["margin"] for each in own["metrics"].values()] for own in sets.values()] == [[0.1, None], [0.2]]
    board = command("leaderboard", a, b, "--metrics", "acc_norm,exact_match/strict", "--json")[1]
    assert [each["metric"] for each in board["rankings"] if each["set"]] == ["acc_norm", "exact_match/strict"]
    for margin in ("acc=0.1", "acc=0.1,exact_match/strict=0.1,ac=0.1"):  # One leaves a task unjudged, one has a typo.
        assert command("compare", a, b, "--margin", margin)[0] == 2


def test_published_logs(shared_data):
    inspect = shared_data / "inspect-logs"
    scores = {"arc_pair/data_arc_qwen.json": 1 / 3, "popularity/*mj7k*": 0.8, "popularity/*DN2w*": 0.63}
    for pattern, accuracy in scores.items():
        [report] = sy.read_log(next(inspect.glob(pattern))).sets.values()
        assert list(report.values()) == [accuracy]
    assert "holds no scored samples" in command("score", next(inspect.glob("popularity/*dPiJ*")))[1]
    assert "only in b (4, 5)" in command("compare", *sorted(inspect.glob("arc_pair/*.json")))[1]
    result = command("compare", *sorted((shared_data / "lm-eval-logs").glob("results_2025-10*")), "--json")[1]
    assert (result["pooled"]["examples"], result["pooled"]["fixed"]) == (9, 3)
    assert "chemistry has 3 of 100 samples" in result["warnings"][0]


TASKS = {
    "pick": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": name} for name in ("acc", "acc_norm", "f1", "mcc", "brier_score")],
    },
    "last": {"output_type": "loglikelihood", "metric_list": [{"metric": "perplexity"}, {"metric": "acc"}]},
    "roll": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "question"},
    "say": {
        "output_type": "generate_until",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 6},
        "metric_list": [{"metric": name} for name in ("exact_match", "bleu", "chrf")],
        "filter_list": [
            {"name": "whole", "filter": [{"function": "take_first"}]},
            {
                "name": "word",
                "filter": [{"function": "regex", "regex_pattern": "([a-z]+)"}, {"function": "take_first"}],
            },
        ],
    },
}
RUN_TWICE = """
import functools, sys
import lm_eval
from lm_eval.__main__ import cli_evaluate
# The command has no flag for this, and its 100,000 resamples of F1 and MCC take minutes.
lm_eval.simple_evaluate = functools.partial(lm_eval.simple_evaluate, bootstrap_iters=0)
for model, out in (sys.argv[1:3], sys.argv[3:5]):
    sys.argv = ["lm_eval", "--model", "hf", "--model_args", f"pretrained={model}", "--device", "cpu", "--log_samples"]
    sys.argv += ["--tasks", "pick.yaml,last.yaml,roll.yaml,say.yaml", "--batch_size", "16", "--output_path", out]
    cli_evaluate()
"""


@pytest.mark.heavy
def test_the_real_harness_run_twice(tmp_path):
    from tests.text import tiny

    rng = np.random.default_rng(0)
    with (tmp_path / "data.jsonl").open("w") as file:
        for text in tiny.sentences(40):
            choices, label = rng.choice(tiny.WORDS[:20], 2, replace=False).tolist(), int(rng.integers(2))
            print(json.dumps({"question": text, "choices": choices, "label": label, "word": choices[0]}), file=file)
    shared = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "data.jsonl"}}, "test_split": "test"}
    for name, task in TASKS.items():
        config = {"task": name, **shared, "doc_to_text": "question", "doc_to_target": "word", **task}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(config))
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache")}
    models = [tiny.saved("gpt2", "CausalLM", seed=seed) for seed in (0, 1)]
    arguments = [sys.executable, "-c", RUN_TWICE, models[0], "a", models[1], "b"]
    ran = subprocess.run(arguments, cwd=tmp_path, env=os.environ | offline, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr[-3000:]

    result = command("compare", tmp_path / "a", tmp_path / "b", "--json", "--out", tmp_path / "out")[1]
    assert result["warnings"] == []
    for side in "ab":
        logged = json.loads(next((tmp_path / side).glob("*/results_*.json")).read_text())
        for task in TASKS:
            stated = {
                key: value for key, value in logged["results"][task].items() if "," in key and "stderr" not in key
            }
            stated = {key.removesuffix(",none").replace(",", "/"): value for key, value in stated.items()}
            metrics = result["sets"][task]["metrics"]
            assert {name: each[side] for name, each in metrics.items()} == pytest.approx(stated)
            for name, each in metrics.items():
                assert each["greater_is_better"] == logged["higher_is_better"][task][name.partition("/")[0]]
    fixed = [each for each in result["sets"]["pick"]["changed"] if each["change"] == "fixed"]
    assert fixed and all(f"{each['target']}: " in each["b"] for each in fixed)
    assert set(result["pooled"]["sets"]) == {"pick", "last", "say"}


def clustered_log(grades, task="quiz"):
    """Each grade is that of five questions on one passage, which the task declares as a cluster."""
    log = inspect_log("".join(grade * 5 for grade in grades), grades.count("C") / len(grades))
    log["results"]["scores"][0]["metrics"]["stderr"]["params"] = {"cluster": "passage"}
    log["eval"]["task"] = task
    for sample in log["samples"]:
        sample["metadata"] = {"passage": (sample["id"] - 1) // 5}
    return log


def test_the_clusters_that_an_inspect_task_declares_are_resampled_whole(tmp_path):
    report = sy.read_log(save_json(tmp_path / "a.json", clustered_log("CCI" * 20)), interval=0.95).sets["quiz"]
    low, high = report.intervals["match/accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * math.sqrt(2 / 9 / 60), rel=0.15)


@pytest.mark.parametrize("shared", [False, True])
def test_the_pooled_test_keeps_each_tasks_clusters(tmp_path, shared):
    for side, grades in {"a": "CCCI" * 15, "b": "CIIC" * 15}.items():
        (tmp_path / side).mkdir()
        for task in "xy":
            log = clustered_log(grades, task)
            for sample in log["samples"]:
                sample["input"] += "" if shared else task
            save_json(tmp_path / side / f"{task}.json", log)
    low, high = command("compare", tmp_path / "a", tmp_path / "b", "--json")[1]["pooled"]["interval"]
    error = np.std([0, -1, -1, 1]) / math.sqrt(60 if shared else 120)
    assert high - low == pytest.approx(2 * 1.96 * error, rel=0.15)


def test_questions_that_share_either_of_two_declared_clusters_stay_together(tmp_path):
    log = clustered_log("CCI" * 20)
    log["results"]["scores"][0]["metrics"]["stderr2"] = {"value": 0.1, "params": {"cluster": "author"}}
    for sample in log["samples"]:  # an author has the last question on an even passage, and the first on the next
        sample["metadata"]["author"] = sample["id"] - (sample["id"] % 10 == 6)
    record = sy.read_log(save_json(tmp_path / "a.json", log)).sets["quiz"].record
    assert len(set(record.table["cluster"].to_pylist())) == 30
