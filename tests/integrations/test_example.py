import re

import pytest

from tests.ranks import ROOT, run_script


@pytest.mark.heavy
def test_the_example_stops_restores_and_reproduces_its_score(tmp_path):
    from tests.text import tiny

    model = tiny.module()
    model.classifier.weight.data.zero_()  # or learning to be less sure of itself would lower the loss
    for part in (model, tiny.tokenizer()):
        part.save_pretrained(tmp_path / "model")
    tiny.reviews(tmp_path / "train.tsv", 64)
    # The same sentences with the other label, so that training can only make the loss worse.
    flip = {"0": "1", "1": "0"}
    flipped = re.sub(r"[01]$", lambda label: flip[label[0]], (tmp_path / "train.tsv").read_text(), flags=re.MULTILINE)
    (tmp_path / "dev.tsv").write_text(flipped)
    options = ["--model", tmp_path / "model", "--out", tmp_path / "out", "--epochs", 12]
    first, second = run_script([ROOT / "examples" / "finetune_sst2.py", tmp_path, *options], 2)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "no gain for 2 checks" in first.stdout
    assert re.search(r"accuracy: (\S+) restored, \1 from steelyard eval", first.stdout)
