"""Run the GPU benchmarks and tests from the source tree, and write one file of figures. This is `make gpu`.

It installs nothing and needs no network. What cannot run for lack of a package is listed, and the rest runs. The exit
status is 1 if a test or a benchmark failed or time ran out, and 2 if nothing could run. A goal that is not met is a
figure, and no failure. Further arguments go to pytest.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import tomllib
import traceback
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 450
REHEARSAL_SIZE = 0.005
ESSENTIAL = ("torch", "numpy", "numba", "pyarrow", "lazy-loader", "ml_dtypes", "psutil", "pytest", "hypothesis")
TESTS = (
    "tests/inputs/test_staging.py",
    "tests/collector/test_device.py",
    "tests/parity/test_device.py",
    "tests/text/test_divergence_on_device.py",
    "tests/runner/test_on_device.py",
    "tests/runner/test_devices_on_gpus.py",
    "tests/distributed/test_torch_transport.py::test_an_nccl_group_moves_results_and_errors",
    "tests/metrics/test_invariance_on_device.py",
)


def is_installed(package):
    return importlib.util.find_spec(package.replace("-", "_")) is not None


def versions():
    """Return the version of each package that Steelyard or this run needs, or None for one that is missing."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    packages = {*ESSENTIAL, "torchmetrics", "transformers", *(re.match(r"[\w-]+", line)[0] for line in declared)}
    return {name: importlib.metadata.version(name) if is_installed(name) else None for name in sorted(packages)}


def benchmarks(device):
    """Yield each job's figures, or why there are none. A rehearsal's figures say nothing about a goal."""
    from harness import measure
    from jobs.gpu import READ, jobs

    from tests.devices import device_path

    for job in jobs(device, 1 if device == "cuda" else REHEARSAL_SIZE):
        try:
            with device_path():
                (row,) = measure(job)
        except ImportError as error:
            yield {"job": job.title, "skipped": f"needs {error.name or error}"}
        except Exception:
            yield {"job": job.title, "error": traceback.format_exc()}
        else:
            if row["peer"] == READ:
                goal = f"within {1 / job.goal:g} times {READ}"
                found = f"{1 / row['ratio']:,.1f} times {READ}"
            else:
                goal = f"at least {job.goal:g} times as fast as {row['peer']}, with no wait for the GPU"
                found = f"{row['ratio']:.3g} times as fast"
            yield {**row, "goal": goal, "found": found, "met": row["ratio"] >= job.goal if device == "cuda" else None}


def tests(arguments, seconds):
    """Run the tests, and return how many passed, which failed, and why any were skipped."""
    workers = ["-n", "4"] if is_installed("xdist") and os.cpu_count() >= 8 else []
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        command = [sys.executable, "-m", "pytest", "-q", f"--junit-xml={results}", *workers, *TESTS, *arguments]
        try:
            status = subprocess.run([*command, "--continue-on-collection-errors"], cwd=ROOT, timeout=seconds).returncode
        except subprocess.TimeoutExpired:
            return {"passed": 0, "failed": [f"the tests did not end within {seconds:.0f} s"], "skipped": {}}
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    failed = [f"{case.get('classname')}::{case.get('name')}" for case in cases if _has(case, "failure", "error")]
    return {
        "passed": sum(not _has(case, "failure", "error", "skipped") for case in cases),
        "failed": failed or ([f"pytest ended with the status {status}"] if status else []),
        "skipped": Counter(case.find("skipped").get("message") for case in cases if _has(case, "skipped")),
    }


def _has(case, *tags):
    return any(child.tag in tags for child in case)


def summary(figures):
    lines = [figures["device"]]
    for row in figures["benchmarks"]:
        verdict = {True: "; goal met", False: f"; the goal is {row.get('goal')}", None: ""}[row.get("met")]
        lines.append(f"{row['job']}: {row.get('found') or row.get('skipped') or row['error']}{verdict}")
    found = figures["tests"]
    lines.append(f"{found['passed']} tests passed, and {len(found['failed'])} failed")
    lines += [f"failed: {name}" for name in found["failed"]]
    lines += [f"{count} skipped: {reason}" for reason, count in found["skipped"].items()]
    return "\n".join([*lines, f"missing packages: {', '.join(figures['missing']) or 'none'}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", type=Path, default=ROOT / "build" / "gpu.json", help="the file to write")
    parser.add_argument("--rehearse", action="store_true", help="send small CPU tensors down the device path instead")
    options, for_pytest = parser.parse_known_args()
    start, packages = time.monotonic(), versions()
    if lacking := [name for name in ESSENTIAL if packages[name] is None]:
        parser.exit(2, f"{sys.executable} lacks {', '.join(lacking)}; install them, or pass make another PYTHON=\n")
    source = [str(ROOT / "src"), str(ROOT)]
    sys.path[1:1] = source
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*source, os.environ.get("PYTHONPATH")]))
    os.environ["HF_HUB_OFFLINE"] = "1"
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import torch

    if not (options.rehearse or torch.cuda.is_available()):
        parser.exit(2, f"torch {torch.__version__} finds no GPU; `make gpu-rehearsal` runs the same on CPU tensors\n")
    rehearsal = f"No GPU: a rehearsal on CPU tensors at {REHEARSAL_SIZE:.1%} of each size. These are no GPU's figures."
    figures = {
        "format": 1,
        "gpu": not options.rehearse,
        "device": rehearsal if options.rehearse else torch.cuda.get_device_name(),
        "versions": {"python": platform.python_version(), **packages},
        "missing": [name for name, version in packages.items() if version is None],
        "benchmarks": list(benchmarks("cpu" if options.rehearse else "cuda")),
    }
    torch.cuda.empty_cache()
    figures["tests"] = tests(for_pytest, max(1, SECONDS - (time.monotonic() - start)))
    figures["seconds"] = round(time.monotonic() - start)
    options.figures.parent.mkdir(parents=True, exist_ok=True)
    options.figures.write_text(json.dumps(figures, indent=2) + "\n")
    print(f"\n{summary(figures)}\nThe figures are in {options.figures}")
    sys.exit(bool(figures["tests"]["failed"] or any("error" in row for row in figures["benchmarks"])))


if __name__ == "__main__":
    main()
