import json
import os
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import save_file

from steelyard.cli.main import main
from tests.parity.samples import noisy


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in a folder with a sound candidate, a faulty one, a baseline and a golden."""
    monkeypatch.chdir(tmp_path)
    x, b, g = noisy((32, 64), np.float16)
    for name, array in {"sound": x, "faulty": x * np.float16(1.01), "baseline": b, "golden": g}.items():
        np.save(name, array)
        array.tofile(f"{name}.bin")

    def call(line):
        monkeypatch.setattr(sys, "argv", ["steelyard", "parity", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


BOTH = "--baseline baseline.npy --golden golden.npy"


@pytest.mark.parametrize(
    ("line", "status", "verdict"),
    [
        (f"--candidate sound.npy {BOTH}", 0, "pass"),
        (f"--candidate faulty.npy {BOTH}", 1, "fail"),
        (f"--candidate faulty.npy {BOTH} --policy classic", 1, "fail"),
        (f"--candidate sound.npy {BOTH} --limit rms_ratio=0.5,max_ratio=9", 1, "fail"),
        ("--candidate sound.npy --golden golden.npy", 3, "inconclusive"),
        ("--candidate faulty.npy --baseline baseline.npy --atol 0.01 --rtol 0.02", 0, "pass"),
        (
            "--candidate sound.bin --baseline baseline.npy --golden golden.bin "
            "--dtype fp16 --golden-dtype float64 --shape 32x64",
            0,
            "pass",
        ),
    ],
)
def test_the_status_is_the_verdict(run, line, status, verdict):
    code, out, _ = run(f"{line} --json")
    assert (code, json.loads(out)["verdict"]) == (status, verdict)
    code, out, _ = run(line)
    assert (code, out.splitlines()[-1].split()[0]) == (status, verdict)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "give --candidate"),
        ("--candidate sound.npy --baseline baseline.npy", "no golden"),
        (f"--candidate absent.npy {BOTH}", "absent.npy does not exist"),
        (f"--candidate sound.bin {BOTH}", "--dtype"),
        ("--candidate sound.npy --golden golden.bin --dtype fp16", "--golden-dtype"),
        (f"--candidate sound.bin {BOTH} --dtype fp16 --shape 32,65", "4,096 bytes"),
        (f"--candidate sound.bin {BOTH} --dtype fp16 --shape 32,-1", "--shape takes"),
        (f"--candidate sound.npy {BOTH} --limit 3", "NAME=VALUE"),
        (f"--candidate sound.npy {BOTH} --junit golden.npy", "would replace"),
        ("--stored sound.npy", "cannot read sound.npy"),
    ],
)
def test_bad_input_is_one_message_and_status_2(run, line, words):
    code, out, error = run(line)
    assert (code, out) == (2, "")
    assert words in error


def test_stored_output_is_judged_again_with_junit_and_a_warning(run, tmp_path):
    (tmp_path / "first.json").write_text(run(f"--candidate sound.npy {BOTH} --json")[1])
    code, out, _ = run("--stored first.json --policy L0 --warn root_mean_squared_ratio=0.5 --junit out/junit.xml")
    assert (code, "past its warning level" in out) == (0, True)
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("tests") == "1"


def test_out_writes_a_page_and_replaces_no_other_file(run, tmp_path):
    assert run(f"--candidate faulty.npy {BOTH} --out page.html")[0] == 1
    assert "rms_ratio" in (tmp_path / "page.html").read_text()
    assert run(f"--candidate faulty.npy {BOTH} --out golden.npy")[0] == 2


def test_folders_of_mixed_files_need_no_framework(tmp_path, steelyard):
    (tmp_path / "absent").mkdir()
    for framework in ("torch", "jax", "paddle"):
        (tmp_path / "absent" / f"{framework}.py").write_text(f"raise ModuleNotFoundError(name={framework!r})")
    arguments = []
    for side, array in zip(("candidate", "baseline", "golden"), noisy((32, 64), np.float16), strict=True):
        (tmp_path / side).mkdir()
        save_file({"w": array}, tmp_path / side / "a.safetensors")
        np.savez(tmp_path / side / "b.npz", w=array, **{side: array})
        arguments += [f"--{side}", tmp_path / side]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "absent")}
    done = steelyard("parity", *arguments, "--exclude", "b/*e,b/golden", "--json", env=environment)
    progress = re.compile(r"parity: (opening the files|measuring)\b")  # shown only if the kernels take long to compile
    assert (done.returncode, [line for line in done.stderr.splitlines() if not progress.match(line)]) == (0, [])
    assert [tensor["name"] for tensor in json.loads(done.stdout)["tensors"]] == ["a/w", "b/w"]


def test_a_sharded_checkpoint_goes_with_the_same_weights_in_one_file(run, tmp_path):
    weights = {f"layers.{n}.weight": np.full((4, 4), n, np.float32) for n in range(3)}
    for folder in ("sharded", "whole"):
        (tmp_path / folder).mkdir()
    save_file(weights, "whole/model.safetensors")
    for number, name in enumerate(weights, 1):
        save_file({name: weights[name]}, f"sharded/model-0000{number}-of-00003.safetensors")
    (tmp_path / "sharded/model.safetensors.index.json").write_text("{}")
    for other in ("whole", "whole/model.safetensors"):
        status, out, _ = run(f"--candidate sharded --baseline {other} --golden {other} --json")
        assert (status, len(json.loads(out)["tensors"]), json.loads(out)["warnings"]) == (0, 3, [])
    save_file({**weights, "layers.2.weight": np.ones((4, 4), np.float32)}, "other.safetensors")
    assert run("--candidate sharded --baseline other.safetensors --golden other.safetensors")[0] == 1
    (tmp_path / "sharded/model-00002-of-00003.safetensors").unlink()
    status, _, error = run("--candidate sharded --baseline sharded --golden sharded")
    assert (status, "2 of the 3 shards" in error) == (2, True)


def test_a_wider_file_is_rounded_on_request(run):
    np.save("wider.npy", np.load("sound.npy").astype(np.float32))
    code, out, _ = run(f"--candidate wider.npy {BOTH}")
    assert (code, "with --round-wider" in " ".join(out.split())) == (1, True)
    assert run(f"--candidate wider.npy {BOTH} --round-wider")[0] == 0
