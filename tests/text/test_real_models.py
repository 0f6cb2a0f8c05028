"""Published models on public data, against the values of a plain transformers loop."""

import subprocess
import sys

import pytest
import seqeval.metrics

import steelyard as sy
from tests.ranks import free_port
from tests.text.commands import call, json_of

pytestmark = pytest.mark.heavy
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def test_distilbert_on_sst2(shared_data, steelyard, tmp_path):
    dev = shared_data / "glue/SST-2/dev.tsv"
    done = steelyard("eval", DISTILBERT, dev, "--task", "sst2", "--workers", 2, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "794 of 872 right" in done.stdout
    assert "batches (100%)" in done.stderr
    report = sy.score(sy.Record.load(tmp_path / "sets/dev/record.parquet"))
    assert report["f1"] == pytest.approx(0.913717, abs=5e-7)
    assert (report["auroc"], report["cross_entropy"]) == pytest.approx((0.97175, 0.39020), abs=1e-5)


def test_distilbert_has_the_same_bits_on_any_workers_and_under_torchrun(shared_data):
    arguments = ["eval", DISTILBERT, shared_data / "glue/SST-2/dev.tsv", "--task", "sst2", "--limit", "100", "--json"]
    runs = [json_of(call(*arguments, "--workers", workers)) for workers in (1, 2, 3)]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    alone = [
        "unshare",
        "-rn",
        "sh",
        "-c",
        'ip link set lo up && HF_HUB_OFFLINE=1 exec "$@"',
        "sh",
    ]  # it listens everywhere
    command = [*alone, sys.executable, *torchrun, "-m", "steelyard", *arguments]
    runs.append(json_of(subprocess.run(command, capture_output=True, text=True, timeout=600)))
    assert [run["timing"]["workers"] for run in runs] == [1, 2, 3, 2]
    assert all((run["sets"], run["signature"]) == (runs[0]["sets"], runs[0]["signature"]) for run in runs)


def test_the_demo(steelyard):
    found = json_of(steelyard("demo", "--json"))["sets"]["sample"]
    assert (found["examples"], found["metrics"]["accuracy"]["value"]) == (64, 49 / 64)


def test_distilbert_on_yelp(shared_data):
    run = sy.text.evaluate(DISTILBERT, shared_data / "uci-sentiment/yelp_labelled.txt", text=1, target=2, workers=1)
    assert (run.sets["yelp_labelled"].examples, run.sets["yelp_labelled"]["accuracy"]) == (1000, 0.924)


def test_bart_on_mnli_whose_labels_run_the_other_way(shared_data):
    data = shared_data / "glue/MNLI/dev_matched.jsonl"
    run = sy.text.evaluate("facebook/bart-large-mnli", data, task="mnli", limit=100, workers=1)
    assert run.sets["dev_matched"]["accuracy"] == 0.89


def test_distilgpt2_on_wikitext(shared_data, tmp_path):
    lines = (shared_data / "wikitext-2-raw/wiki.test.raw").read_text().splitlines(keepends=True)
    (tmp_path / "wiki.raw").write_text("".join(lines[:60]))
    run = sy.text.evaluate(
        "distilbert/distilgpt2", tmp_path / "wiki.raw", task="lm", max_length=256, stride=128, workers=1
    )
    assert run.details["wiki"]["tokens"] == 3187
    assert run.sets["wiki"]["perplexity"] == pytest.approx(50.293, abs=1e-3)


def test_bert_on_wnut17_with_a_label_map(shared_data):
    types = "person=PER,location=LOC,corporation=ORG,group=ORG,product=MISC,creative-work=MISC"
    data = f"test={shared_data}/wnut17/emerging.test.annotated"
    run = sy.text.evaluate("dslim/bert-base-NER", data, task="ner", label_map=types, limit=300, workers=1)
    tags = [run.predictions["test"][column].to_pylist() for column in ("target", "prediction")]
    assert run.sets["test"]["span_f1"] == pytest.approx(seqeval.metrics.f1_score(*tags), rel=1e-12)
    assert run.sets["test"]["span_f1"] > 0.3  # tags that were out of step with the words would score near 0
