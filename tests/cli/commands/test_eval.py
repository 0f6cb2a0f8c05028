import json
import signal
import time

import psutil
import pyarrow.parquet as pq
import pytest

import steelyard as sy
from tests.text import tiny, troubled
from tests.text.commands import call, json_of, running, started


@pytest.fixture
def dev(tmp_path):
    return tiny.reviews(tmp_path / "dev.tsv")


def messages(done):
    """The lines on standard error, but for the progress that a slow machine shows."""
    return [line for line in done.stderr.splitlines() if not line.startswith("eval: ")]


def test_json_and_the_out_folder_hold_the_same_run(dev, tmp_path):
    out = tmp_path / "out"
    found = json_of(call("eval", tiny.saved(), dev, "--task", "SST-2", "--workers", 1, "--out", out, "--json"))
    assert found == json.loads((out / "report.json").read_text())
    assert {"revision", "data", "plan", "threads", "dtype", "versions"} <= found["signature"].keys()
    assert found["timing"]["model_seconds"] > 0
    accuracy, record = found["sets"]["dev"]["metrics"]["accuracy"], sy.Record.load(out / "sets/dev/record.parquet")
    assert accuracy["interval"][0] < accuracy["value"] < accuracy["interval"][1]
    assert (record.digest, record.signature) == (found["sets"]["dev"]["digest"], found["signature"])
    predictions = pq.read_table(out / "sets/dev/predictions.parquet").to_pydict()
    assert (predictions["id"], predictions["text"]) == (list(range(40)), tiny.sentences(40))
    best = tiny.plain_logits(tiny.module(), tiny.tokenizer(), tiny.sentences(40)).argmax(axis=1)
    assert predictions["prediction"] == [("negative", "positive")[index] for index in best]
    assert json_of(call("score", out / "sst2_DEV.txt", "--metrics", "accuracy", "--json"))["sets"]["sst2_DEV"][
        "metrics"
    ]["accuracy"]["value"] == pytest.approx(accuracy["value"])


def test_a_run_that_reuses_saved_batches_says_so(dev, tmp_path):
    arguments = ["eval", tiny.saved(), dev, "--workers", 1, "--out", tmp_path / "out"]
    assert "earlier run" not in call(*arguments).stdout
    assert "the model did not run" in call(*arguments, "--metrics", "mcc").stdout
    assert "mcc" in (tmp_path / "out/report.html").read_text()


def test_a_set_without_labels_needs_a_place_for_its_predictions(dev):
    done = call("eval", tiny.saved(), dev, "--workers", 1, "--target", "none")
    assert (done.returncode, "has no labels" in done.stderr) == (2, True)


def test_results_go_to_standard_output_and_progress_and_warnings_to_standard_error(dev):
    options = ["--task", "sst2", "--workers", 1, "--max-length", 8, "--interval", 0, "--metrics", "mcc,f1"]
    done = call("eval", tiny.saved(), f"[red]\x1b[2J={dev}", *options)
    assert "[red]\\x1b[2J: 40 examples" in done.stdout
    assert all(part in done.stdout for part in ("mcc", "positive = LABEL_1 (1)", "truncated"))
    assert all(part not in done.stdout for part in ("interval", "batches", "warning", "\x1b"))
    assert all(part in done.stderr for part in ("(100%)", "were truncated to 8 tokens"))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "dev.tsv: no such file"),
        ("", [], "dev.tsv is empty"),
        ("sentence\tlabel\n", [], "has no rows"),
        ("body\tlabel\na\t1\n", [], "no column 'sentence'"),
        ("sentence\tmood\na\t1\n", [], "no column 'label'"),
        ("sentence\tlabel\na\t1\n", ["--target", "lable"], "did you mean 'label'"),
        ("sentence\tlabel\na\t1\n", ["--by", "genre"], "no column 'genre'"),
        ("sentence\tlabel\na\t1\nb\t\n", [], "line 3, column 2"),
        ("sentence\tlabel\na\t1\nb\tmaybe\n", [], "line 3, column 2 ('label'): 'maybe' is not a label"),
        ("sentence\tlabel\na\t1\n", ["--metrics", "acuracy"], "did you mean 'accuracy'"),
        ("sentence\tlabel\na\t1\n", ["--metrics", "mse"], "mse"),
        ("sentence\tlabel\na\t1\n", ["--task", "sst3"], "did you mean 'sst2'"),
        ("sentence\tlabel\na\t1\n", ["--workers", "0"], "--workers must be"),
        ("sentence\tlabel\na\t1\n", ["--interval", "90"], "give one between 0 and 1, such as 0.9\n"),
        ("sentence\tlabel\na\t1\n", ["--shard", "3/2"], "give I/N"),
        ("sentence\tlabel\n" + "a " * 70 + "\t1\n", ["--max-length", "0"], "line 2, column 1 ('sentence'): 72 tokens"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(content, options, message, tmp_path):
    if content is not None:
        (tmp_path / "dev.tsv").write_text(content)
    arguments = [tiny.saved(), tmp_path / "dev.tsv", "--task", "sst2", "--workers", 1, "--out", tmp_path / "out"]
    done = call("eval", *arguments, *options)
    assert (done.returncode, done.stdout, len(messages(done))) == (2, "", 1), done.stderr
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("model", "message"), [("./no/such/folder", "neither a folder"), (None, "freshly initialised")]
)
def test_a_bad_model_gets_one_message_and_leaves_no_process(model, message, dev, tmp_path):
    model, before = model or tiny.saved("bert", ""), set(psutil.Process().children())
    done = call("eval", model, dev, "--task", "sst2", "--workers", 2, "--out", tmp_path / "out")
    assert (done.returncode, len(messages(done))) == (2, 1), done.stderr
    assert message in done.stderr
    assert not (tmp_path / "out").exists()
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("die", "worker 1 was killed by signal 9"),
        pytest.param("raise", "rank 1: RuntimeError: out of luck", marks=pytest.mark.heavy),
    ],
)
def test_a_workers_end_gives_status_4(trouble, message, dev, monkeypatch):
    monkeypatch.setenv("TINY", tiny.saved())
    monkeypatch.setenv("TROUBLE", trouble)
    before = set(psutil.Process().children(recursive=True))
    done = call("eval", troubled.SOURCE, dev, "--task", "sst2", "--workers", 3, "--batch-tokens", 16, "--json")
    assert (done.returncode, done.stdout) == (4, "")
    assert message in done.stderr
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.heavy
@pytest.mark.parametrize(("blow", "status"), [(signal.SIGINT, 4), (signal.SIGKILL, -9)])
def test_no_process_outlives_the_command_and_the_run_goes_on(blow, status, tmp_path, monkeypatch):
    monkeypatch.setenv("TINY", tiny.saved())
    data = tiny.reviews(tmp_path / "dev.tsv", 600)
    arguments = ["eval", troubled.SOURCE, data, "--task", "sst2", "--batch-tokens", 16, "--json"]
    out = ["--out", tmp_path / "out"]
    with started(*arguments, *out, "--workers", 3, PAUSE="0.5") as process:
        while process.poll() is None and not list(tmp_path.rglob("*.part")):
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        assert "in use" in call(*arguments, *out, "--workers", 1).stderr
        process.send_signal(blow)
        printed, errors = process.communicate()
    assert (process.returncode, printed, "Traceback" in errors) == (status, "", False), errors
    assert (len(family), running(family)) == (2, [])
    resumed = json_of(call(*arguments, *out, "--workers", 1))
    assert resumed["timing"]["batches_resumed"] > 0
    assert resumed["sets"] == json_of(call(*arguments, "--workers", 1))["sets"]
