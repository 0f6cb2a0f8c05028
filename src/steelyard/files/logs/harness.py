"""The output of lm-evaluation-harness: a run's `results_TIME.json`, and a `samples_TASK_TIME.jsonl` for each task."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steelyard.errors import InputError
from steelyard.files.logs.tasks import Document, LoggedMetric, LoggedTask, json_opening, load_json, reading_log
from steelyard.files.source import open_source, unpacked_name

_TOOL = "lm-evaluation-harness"
_NEWEST = (0, 4)
_TIME = r"(?P<time>\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?)"
_SAMPLES, _RESULTS = re.compile(rf"samples_(?P<task>.+)_{_TIME}\.jsonl"), re.compile(rf"(?P<stem>.+)_{_TIME}\.json")
_KEYS_OF_RESULTS = (re.compile(rb'"results"\s*:\s*\{'), re.compile(rb'"configs"\s*:\s*\{'))
# The aggregation and the direction of the harness's own metrics, which a task need not state.
_DEFAULTS = {
    **dict.fromkeys(("acc", "acc_norm", "acc_bytes", "acc_mutual_info", "exact_match"), ("mean", True)),
    **dict.fromkeys(("word_perplexity", "byte_perplexity"), ("weighted_perplexity", False)),
    **{name: (name, False) for name in ("perplexity", "bits_per_byte", "brier_score", "ter")},
    **{name: (name, True) for name in ("f1", "bleu", "chrf", "chrf++")},
    "mcc": ("matthews_corrcoef", True),
}
_QUESTION_KEYS = ("question", "query", "problem", "prompt", "goal", "sentence", "input", "text")
_SHOWN_CHARACTERS = 500


@dataclass
class RunFiles:
    """The files of one run: its results, if they are there, and each task's samples."""

    results: Path | None = None
    samples: dict[str, Path] = field(default_factory=dict)


def _is_results(path: Path) -> bool:
    named = _RESULTS.fullmatch(unpacked_name(path).name)
    opening = json_opening(path)
    is_cut = named is not None and re.match(rb'\s*\{\s*"results"\s*:\s*\{', opening) is not None
    return is_cut or all(key.search(opening) for key in _KEYS_OF_RESULTS)


def _runs_in(folder: Path) -> list[RunFiles]:
    """Return the runs in a folder. The files of one run have the same time in their names."""
    runs: dict[str, RunFiles] = {}
    paths = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    for path in paths:
        if named := _SAMPLES.fullmatch(unpacked_name(path).name):
            runs.setdefault(named["time"], RunFiles()).samples[named["task"]] = path
    for path in paths:
        named = _RESULTS.fullmatch(unpacked_name(path).name)
        if named and (named["time"] in runs or _is_results(path)):
            runs.setdefault(named["time"], RunFiles()).results = path
        elif path.name == "results.json" and len(runs) == 1 and _is_results(path):  # It was renamed.
            [run] = runs.values()
            run.results = path
    return list(runs.values())


def _may_be_a_models(folder: Path) -> bool:
    """Return whether this is a folder that is not hidden, or that the harness named for a path: `./a` gives `.__a`."""
    return folder.is_dir() and (not folder.name.startswith(".") or "__" in folder.name)


def find(path: Path) -> list[RunFiles]:
    """Return the runs at a path: an `--output_path`, a model's folder in it, a results file or one task's samples."""
    if path.is_dir():
        inner = filter(_may_be_a_models, sorted(path.iterdir()))
        return _runs_in(path) or [run for folder in inner for run in _runs_in(folder)]
    samples = _SAMPLES.fullmatch(unpacked_name(path).name)
    if not path.is_file() or not (samples or _RESULTS.fullmatch(unpacked_name(path).name) or _is_results(path)):
        return []
    runs = _runs_in(path.parent)
    if samples:
        return [RunFiles(run.results, {samples["task"]: path}) for run in runs if path in run.samples.values()]
    return [run for run in runs if run.results == path] or ([RunFiles(path)] if _is_results(path) else [])


def read(run: RunFiles) -> list[LoggedTask]:
    """Return a run's tasks. Those whose samples are not there have no documents."""
    if not run.samples:
        raise InputError(
            f"{run.results} has no samples beside it, and scores alone cannot be paired or given intervals; "
            "run the harness with --log_samples, and keep the names of its files"
        )
    source = run.results or next(iter(run.samples.values()))
    with reading_log(source, _TOOL):
        results = {"results": {}, "configs": {}} if run.results is None else load_json(run.results)
        version = str(results.get("lm_eval_version") or "")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) > _NEWEST:
            newest = ".".join(map(str, _NEWEST))
            raise InputError(
                f"{source} was written by {_TOOL} {version}, and this Steelyard reads up to {newest}; upgrade Steelyard"
            )
        tasks = []
        for name in dict.fromkeys([*results["configs"], *run.samples]):
            signature = {
                "log": f"{_TOOL} {version}".strip(),
                "model": results.get("model_name"),
                "few_shot": results.get("n-shot", {}).get(name),
                "task_version": results.get("versions", {}).get(name),
            }
            expected = results.get("n-samples", {}).get(name, {}).get("effective")
            tasks.append(LoggedTask(name, source, signature, None if expected is None else int(expected)))
            if name in run.samples:
                _read_samples(tasks[-1], run.samples[name], results)
    return tasks


def _read_samples(task: LoggedTask, path: Path, results: Mapping[str, Any]) -> None:
    """Fill the task from its samples. A document has a line for each filter, which older versions do not name."""
    reported = [key.rpartition(",") for key in results["results"].get(task.name, {}) if "," in key]
    stated = [(metric, filter_) for metric, _, filter_ in reported if not metric.endswith("_stderr")]
    filters = list(dict.fromkeys(filter_ for _, filter_ in stated)) or ["none"]
    task.metrics = {_name(*key): _metric(results, task.name, *key) for key in stated}
    lines_of: Counter[Any] = Counter()
    for number, line in enumerate(open_source(path).lines(), 1):
        if line.isspace():
            continue
        with reading_log(f"{path}, line {number}", _TOOL):
            sample = json.loads(line)
            key, document = int(sample["doc_id"]), _document(sample)
            if task.documents.setdefault(key, document).content != document.content:
                raise ValueError(f"an earlier line has another document with the doc_id {key}")
            filter_ = sample.get("filter") or filters[lines_of[key] % len(filters)]
            lines_of[key] += 1
            unlisted = [name for name in dict.fromkeys([*_DEFAULTS, *dict(stated)]) if name in sample]
            for name in sample.get("metrics", unlisted):
                if _name(name, filter_) not in task.metrics:
                    task.metrics[_name(name, filter_)] = _metric(results, task.name, name, filter_)
                metric = task.metrics[_name(name, filter_)]
                if repr(metric.values.setdefault(key, sample[name])) != repr(sample[name]):
                    raise ValueError(f"an earlier line has another {name} for the doc_id {key}")
                metric.answers[key] = _answer(sample, name)
    task.samples = len(task.documents)


def _name(metric: str, filter_: str) -> str:
    """Return a metric's name in reports. The harness joins the two with a comma, at which options are split."""
    return metric if filter_ == "none" else f"{metric}/{filter_}"


def _metric(results: Mapping[str, Any], task: str, name: str, filter_: str) -> LoggedMetric:
    """Return a metric as the results describe it. One with a function of the task's own is tried as a mean."""
    listed = results["configs"].get(task, {}).get("metric_list") or ()
    own: Mapping[str, Any] = next((entry for entry in listed if entry.get("metric") == name), {})
    aggregation, higher = _DEFAULTS.get(name, ("", None))
    aggregation = str(own.get("aggregation") or aggregation)
    higher = (results.get("higher_is_better", {}).get(task) or {}).get(name, own.get("higher_is_better", higher))
    reported = results["results"].get(task, {}).get(f"{name},{filter_}")
    return LoggedMetric(
        aggregation if re.fullmatch(r"[\w+]+", aggregation) else "mean",
        higher if isinstance(higher, bool) else None,
        reported,
        certain=aggregation == "mean",
    )


def _requests(sample: Mapping[str, Any]) -> list[list[Any]]:
    """Return the arguments of each request to the model, of which the first is the prompt."""
    arguments = sample.get("arguments") or []
    return [list(each.values()) for each in arguments.values()] if isinstance(arguments, Mapping) else arguments


def _document(sample: Mapping[str, Any]) -> Document:
    doc, requests = sample["doc"], _requests(sample)
    logged_hash = sample.get("doc_hash")
    if logged_hash is None:  # This is how later versions make it.
        logged_hash = hashlib.sha256(json.dumps(doc, indent=2, ensure_ascii=False).encode(errors="replace")).hexdigest()
    question = next((doc[key] for key in _QUESTION_KEYS if key in doc and isinstance(doc[key], str)), None)
    text = question or str(requests[0][0] if requests else doc)[-_SHOWN_CHARACTERS:]
    content = hashlib.sha256(json.dumps([logged_hash, doc], sort_keys=True).encode()).hexdigest()
    return Document(content, text, str(sample.get("target", "")))


def _answer(sample: Mapping[str, Any], metric: str) -> str:
    """Return the filtered text, or the number and text of the choice that the metric took for the answer."""
    responses = sample.get("filtered_resps") or []
    if all(isinstance(response, str) for response in responses):
        return "\n".join(responses)
    choices = [request[1] for request in _requests(sample) if len(request) > 1 and isinstance(request[1], str)]
    if metric not in ("acc", "acc_norm") or len(choices) < 2 or len(choices) != len(responses):
        return ""
    choices = [choice.removeprefix(" ") for choice in choices]
    sizes = [max(len(choice), 1) if metric == "acc_norm" else 1 for choice in choices]
    best = max(range(len(choices)), key=lambda at: float(responses[at][0]) / sizes[at])
    return f"{best}: {choices[best]}"
