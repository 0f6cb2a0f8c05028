"""Inspect's logs: one task each, as a `.eval` archive or as JSON."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from steelyard.errors import InputError
from steelyard.files.formats.archives import open_archive, read_member
from steelyard.files.logs.tasks import Document, LoggedMetric, LoggedTask, json_opening, load_json, reading_log
from steelyard.files.source import open_source

_TOOL = "Inspect"
_NEWEST = 2
_KEYS_OF_LOG = tuple(map(re.compile, (rb'"version"\s*:\s*\d', rb'"eval"\s*:\s*\{', rb'"task_id"\s*:')))
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_MEANS = ("accuracy", "mean")
_SPREADS = re.compile(r"(.*_)?(stderr|std|var)\d*|(ci_)?(lower|upper)")  # Steelyard gives intervals of its own.


def _is_log(path: Path) -> bool:
    if path.suffix.lower() == ".eval":
        return path.is_file()
    opening = json_opening(path)
    return path.name != "logs.json" and all(key.search(opening) for key in _KEYS_OF_LOG)  # That lists an eval set.


def find(path: Path) -> list[Path]:
    """Return the log at this path, or the logs in this folder."""
    paths = [each for each in sorted(path.iterdir()) if not each.name.startswith(".")] if path.is_dir() else [path]
    return list(filter(_is_log, paths))


def _read_archive(path: Path) -> dict[str, Any]:
    """Return a `.eval` file in the form of a JSON log. Its samples are read one at a time, as they are asked for."""
    source = open_source(path)
    archive = open_archive(source, f"a log of {_TOOL}")
    names = dict.fromkeys(archive.namelist())  # A sample that was run again is there twice, and the last one counts.

    def member(name: str) -> Any:
        return json.loads(read_member(source, archive, name))

    header = member("header.json" if "header.json" in names else "_journal/start.json")  # The run may not have ended.
    samples = (member(name) for name in names if name.startswith("samples/") and name.endswith(".json"))
    return {**header, "samples": samples, "reductions": member("reductions.json") if "reductions.json" in names else []}


def read(path: Path) -> list[LoggedTask]:
    """Return a log's task. An example is a document with all its epochs, so that they are resampled together."""
    with reading_log(path, _TOOL):
        log = _read_archive(path) if path.suffix.lower() == ".eval" else load_json(path)
        if log["version"] > _NEWEST:
            raise InputError(
                f"{path} has version {log['version']} of {_TOOL}'s format, and this Steelyard reads up to {_NEWEST}; "
                "upgrade Steelyard"
            )
        about, results = log["eval"], log.get("results") or {}
        epochs = about.get("config", {}).get("epochs") or 1
        tool = f"{_TOOL} {about.get('packages', {}).get('inspect_ai', '')}".strip()
        signature = {"log": tool, "model": about["model"], "epochs": epochs, "task_version": about.get("task_version")}
        planned = len(about.get("dataset", {}).get("sample_ids") or ()) * epochs
        task = LoggedTask(str(about["task"]), path, signature, int(results.get("total_samples") or planned) or None)
        scores = _read_samples(task, log.get("samples") or (), _cluster_keys(about, results))
        if not task.samples:
            raise InputError(
                f"{path} holds no scored samples; if {_TOOL} ran with --no-score, run `inspect score` on it, and if "
                "with --no-log-samples, run the task again"
            )
        for entry in results.get("scores") or _planned_scores(about, scores):
            task.metrics |= _metrics(entry, scores.get(entry.get("scorer") or entry["name"], {}), log)
    return [task]


def _cluster_keys(about: Mapping[str, Any], results: Mapping[str, Any]) -> list[str]:
    """Return the keys of the samples' metadata that the metrics name, as `stderr(cluster="passage")` does."""
    entries = results.get("scores") or _planned_scores(about, [each["name"] for each in about.get("scorers") or ()])
    options = [
        each.get("params") or each.get("options") or {} for entry in entries for each in entry["metrics"].values()
    ]
    return sorted({each["cluster"] for each in options if isinstance(each.get("cluster"), str)})


def _read_samples(
    task: LoggedTask, samples: Iterable[Mapping[str, Any]], cluster_keys: Iterable[str]
) -> dict[str, dict[Any, list[Any]]]:
    """Add the scored documents to the task, and return the scores of their epochs by scorer and document."""
    by_epoch = {}
    clusters: dict[str, dict[Any, str]] = {key: {} for key in cluster_keys}
    for sample in samples:
        if sample.get("scores"):
            task.documents[sample["id"]] = _document(sample)
            kept = {name: (score["value"], score.get("answer")) for name, score in sample["scores"].items()}
            by_epoch[sample["id"], sample["epoch"]] = kept
            for key, own in clusters.items():
                own[sample["id"]] = json.dumps((sample.get("metadata") or {}).get(key, [sample["id"]]))
    task.samples = len(by_epoch)
    task.clusters = _joined(clusters.values()) if clusters else {}
    scores: dict[str, dict[Any, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for key, epoch in sorted(by_epoch, key=lambda pair: pair[1]):
        for scorer, score in by_epoch[key, epoch].items():
            scores[scorer][key].append(score)
    return scores


def _joined(clusterings: Iterable[Mapping[Any, str]]) -> dict[Any, str]:
    """Return each document's cluster. Documents that are together in any of the clusterings stay together."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet()
    for clustering in clusterings:
        first: dict[str, Any] = {}
        for key, value in clustering.items():
            groups.add(key)
            groups.merge(key, first.setdefault(value, key))
    names = ((members, min(map(json.dumps, members))) for members in groups.subsets())
    return {key: name for members, name in names for key in members}


def _texts(content: Any, attachments: Mapping[str, str]) -> Iterator[str]:
    """Yield the texts of an input, which is a text or a list of messages. The messages' ids differ in every run."""
    if isinstance(content, str):
        yield attachments.get(content.removeprefix("attachment://"), content)
    elif isinstance(content, list):
        for part in content:
            yield from _texts(part.get("content", part.get("text")), attachments)


def _document(sample: Mapping[str, Any]) -> Document:
    text, target = "\n".join(_texts(sample["input"], sample.get("attachments") or {})), sample["target"]
    content = hashlib.sha256(json.dumps([text, sample.get("choices"), target]).encode()).hexdigest()
    return Document(content, text, target if isinstance(target, str) else ", ".join(map(str, target)))


def _planned_scores(about: Mapping[str, Any], scorers: Iterable[str]) -> list[dict[str, Any]]:
    """Return what the results of a run that broke off would have listed, without values."""
    planned = {scorer["name"]: about.get("metrics") or scorer.get("metrics") for scorer in about.get("scorers") or ()}
    reducers = about.get("config", {}).get("epochs_reducer") or [None]
    return [
        {"name": name, "reducer": reducer, "metrics": {_short(each["name"]): each for each in listed if "name" in each}}
        for name in scorers
        for reducer in reducers
        if isinstance(listed := planned.get(name), list)
    ]


def _short(name: str) -> str:
    return name.removeprefix("inspect_ai/")


def _number(value: Any) -> float | None:
    """Return a score's value as Inspect's metrics read it: NaN if it was left unscored, and None if it is no number."""
    if isinstance(value, str):
        with suppress(ValueError):
            return _GRADES[value] if value in _GRADES else float(_WORDS.get(value.lower(), value))
    return float(value) if isinstance(value, int | float) else math.nan if value is None else None


def _metrics(entry: Mapping[str, Any], scores: Mapping[Any, list[Any]], log: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metrics of one entry of the results, which is a scorer or one key of its values, and a reducer."""
    scorer, reducer = entry.get("scorer") or entry["name"], entry.get("reducer") or "mean"
    epochs = {key: [value for value, _ in own] for key, own in scores.items()}
    if reducer != "mean":  # Such as pass_at_2. The log holds its result for each document.
        stored = (each for each in log.get("reductions") or () if each["scorer"] == scorer)
        samples = next((each["samples"] for each in stored if each.get("reducer") == reducer), ())
        epochs = {each["sample_id"]: [each["value"]] for each in samples if each["sample_id"] in scores}
    values, readable = {}, True
    for key, own in epochs.items():
        numbers = [_number(value.get(entry["name"], {}) if isinstance(value, Mapping) else value) for value in own]
        readable &= None not in numbers
        if scored := [number for number in numbers if number is not None and not math.isnan(number)]:
            values[key] = fmean(scored)
    answers = {key: ", ".join(dict.fromkeys(str(answer) for _, answer in own if answer)) for key, own in scores.items()}
    graded = all(isinstance(value, str) and value in _GRADES for own in scores.values() for value, _ in own)
    declared = json.dumps([log["eval"].get("scorers"), log["eval"].get("metrics")])
    metrics = {}
    for name, metric in entry["metrics"].items():
        name = _short(name)
        if _SPREADS.fullmatch(name):
            continue
        # The log declares Inspect's own metrics with their package's name, and a user's own without.
        is_own = name in _MEANS and f'"name": "{name}"' not in declared
        certain = is_own and readable and not (metric.get("params") or metric.get("options"))
        higher = True if name == "accuracy" or (certain and graded) else None
        parts = [scorer, entry["name"], name] if entry["name"] != scorer else [scorer, name]
        full = "/".join(parts if reducer == "mean" else [*parts, reducer])
        metrics[full] = LoggedMetric("mean", higher, metric.get("value"), certain, values, answers)
    return metrics
