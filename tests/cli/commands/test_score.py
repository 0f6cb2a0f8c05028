import gzip
import json
import subprocess
import sys

FRAMEWORKS = ("torch", "transformers", "paddle", "jax", "pandas", "sklearn")
WITHOUT_FRAMEWORKS = f"""
import sys
class Absent:
    def find_spec(name, *_):
        if name in {FRAMEWORKS}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent)
from steelyard.cli.main import main
main()
"""


def test_packed_standard_input_with_no_framework_installed(tmp_path):
    data = gzip.compress("label;pred;score\r\n1;1;0,9\r\n0;1;0,6\r\n0;0;0,1".encode("utf-16"))
    command = [sys.executable, "-c", WITHOUT_FRAMEWORKS, "score", "-", "--json", "--out", tmp_path]
    done = subprocess.run(command, input=data, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)["sets"]["stdin"]
    assert (found["examples"], found["metrics"]["accuracy"]["value"], found["metrics"]["auroc"]["value"]) == (
        3,
        2 / 3,
        1,
    )


def test_users_text_stays_text(steelyard, tmp_path):
    evil = "\x1b[2J[bold]x[/nothing]"
    (tmp_path / "a.csv").write_text(f"label,pred,g{evil}\n{evil},{evil},{evil}\nb,{evil},c\n")
    done = steelyard("score", f"../../{evil}=a.csv", "--by", 3, "--out", "deep/out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    assert "\\x1b[2J[bold]x[/nothing]: 2 examples, 1 of 2 right" in done.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "deep"}
    assert [path.name for path in (tmp_path / "deep").iterdir()] == ["out"]


def test_a_bad_cell_is_one_message_and_status_2(steelyard, tmp_path):
    (tmp_path / "a.csv").write_text("label,score\n1,0.5\n0,\x1b[31mhigh\n1,0.2\n")
    done = steelyard("score", "a.csv", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    place, advice = "a.csv, line 3, column 2 ('score')", "correct it, or name another column"
    assert done.stderr == f"error: {place}: '\\x1b[31mhigh' is not a number; {advice}\n"


def test_a_plain_file_is_scored_without_importing_pandas(tmp_path):
    (tmp_path / "a.csv").write_text("id,label,pred,score\n0,1,1,0.9\n1,0,0,0.2\n2,1,0,0.4\n")
    command = [sys.executable, "-X", "importtime", "-m", "steelyard", "score", tmp_path / "a.csv"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert ("pyarrow" in imported, "pandas" in imported) == (True, False)
