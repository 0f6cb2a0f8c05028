"""Which column plays which role: those that the user named, and then those with a usual name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.finder import NO_COLUMN, missing_column, only_one, with_usual_name
from steelyard.files.names import is_row_number_name, is_usual_name
from steelyard.files.table import Table
from steelyard.inputs.keywords import OUTPUTS
from steelyard.metrics.classification.label_statistics import Labels
from steelyard.metrics.model_options import has_threshold
from steelyard.metrics.protocol import Metric

Roles = dict[str, list[Column]]
"""The columns of each role, such as `target`. The gold file's ids are under `gold ids`."""

MEASURED = ("target", "preds", *OUTPUTS, "values")
NUMERIC = (*OUTPUTS, "values", "weight", "tokens", "bytes")
_SINGLE = ("ids", "weight", "query", "cluster", "text", "tokens", "bytes")
_ONE_A_CLASS = {
    "logits": re.compile(r"logits?([\W_].+|\d+)", re.IGNORECASE),
    "probs": re.compile(r"(p|prob|probs|proba|probability)([\W_].+|\d+)", re.IGNORECASE),
    "scores": re.compile(r"scores?([\W_].+|\d+)", re.IGNORECASE),
}


def scores_labels(metric: Metric) -> bool:
    """Return whether a metric scores predicted labels, and not class scores."""
    return isinstance(metric.statistic, Labels)


def split_names(names: str) -> list[str]:
    """Return the names between the commas."""
    return [name.strip() for name in names.split(",") if name.strip()]


def taken_columns(roles: Roles) -> set[Column]:
    """Return the columns that have a role."""
    return {column for columns in roles.values() for column in columns}


def free_columns(table: Table, roles: Roles) -> list[Column]:
    """Return the table's columns that have no role."""
    taken = taken_columns(roles)
    return [column for column in table.columns if column not in taken]


def label_columns(roles: Roles) -> dict[str, Column]:
    """Return the first column of the targets, and that of the predictions if there are any."""
    return {role: roles[role][0] for role in ("target", "preds") if role in roles}


def score_headers(roles: Roles) -> list[str]:
    """Return the names of the columns of scores, if each class has a column with a name."""
    columns = next((roles[role] for role in OUTPUTS if role in roles), [])
    return [column.name for column in columns] if len(columns) > 1 and columns[0].table.has_header else []


def find_roles(
    table: Table, gold: Table | None, given: Mapping[str, Sequence[str]], metrics: Mapping[str, Metric]
) -> Roles:
    """Return the columns of each role. Targets come from the gold file if there is one, and groups may."""
    roles: Roles = {}
    without_ids = list(given.get("ids", ())) == [NO_COLUMN] and not table.find(NO_COLUMN)
    for role, names in given.items():
        if role != "ids" or not without_ids:
            _assign(roles, role, list(_given(table, gold, role, names)))
    if gold is not None and "ids" in roles:
        roles["gold ids"] = list(_given(gold, None, "ids", given["ids"]))
    kinds = {metric.target_kind for metric in metrics.values()}
    if kinds != {"values"} and given.keys() & MEASURED != {"values"}:
        _find_outputs(table, gold, roles, metrics)
    if "relevance" in kinds and "query" not in roles:
        _assign(roles, "query", _usual(table, "query", roles))
    if "bytes" not in roles and any("bytes" in metric.statistic.fields for metric in metrics.values()):
        _assign(roles, "bytes", _usual(table, "bytes", roles))
        if "bytes" not in roles:
            raise missing_column(table, "bytes", "the bytes")
    if "values" not in roles and ("values" in kinds or not roles.keys() & MEASURED):
        _assign(roles, "values", _usual(table, "values", roles) or _last_free(table, roles))
    _check(table, gold, roles, kinds)
    for role, home in {"ids": table, "gold ids": gold}.items():
        if home is not None and role not in roles and not without_ids:
            _assign(roles, role, _usual_ids(home, roles))
    return roles


def find_text(table: Table, gold: Table | None, roles: Roles) -> list[Column]:
    """Return the column of inputs, if there is one."""
    found = roles.get("text") or _unless_several(table, "text", roles)
    return found or ([] if gold is None else _unless_several(gold, "text", roles))


def find_spare_predictions(roles: Roles) -> list[Column]:
    """Return the column of predicted labels that stands beside the scores without being scored, if there is one."""
    return _unless_several(next(roles[role][0].table for role in OUTPUTS if role in roles), "preds", roles)


def _assign(roles: Roles, role: str, columns: list[Column]) -> None:
    if columns:
        roles[role] = columns


def _given(table: Table, gold: Table | None, role: str, names: Sequence[str]) -> Iterator[Column]:
    """Yield the columns that an option names. Commas separate several, unless a column has that very name."""
    for whole in names:
        is_one = role in _SINGLE or table.find(whole) or (gold is not None and gold.find(whole))
        for name in [whole] if is_one else split_names(whole):
            home = table
            may_be_gold = role not in (*MEASURED, "ids") and not table.find(name)
            if gold is not None and (role == "target" or (may_be_gold and gold.find(name))):
                home = gold
            found = _matching(home, name) or [home.column(name, f"--{role}")]
            if role in _SINGLE and len(found) > 1:
                raise InputError(f"--{role} takes one column, and {name!r} fits {len(found)}; name one of them")
            yield from found


def _matching(table: Table, pattern: str) -> list[Column]:
    """Return the columns that a pattern with `*` fits, unless a column has that very name."""
    if "*" not in pattern or table.find(pattern):
        return []
    return [column for column in table.columns if fnmatchcase(column.header.casefold(), pattern.casefold())]


def _usual(table: Table, role: str, roles: Roles, *, named_as: str | None = None) -> list[Column]:
    """Return the free column with a usual name for the role, or for the role `named_as`; or else one a class."""
    found = with_usual_name(table, named_as or role, taken_columns(roles))
    only_one(found, role)
    if role in _ONE_A_CLASS:
        family = [column for column in free_columns(table, roles) if _ONE_A_CLASS[role].fullmatch(column.name)]
        if vectors := [column for column in family if column.name == "probability.values"]:  # Spark writes a struct.
            return vectors
        if len(family) > 1 and set(found) <= set(family):  # `prob_a` is one of a family, and also spells `proba`.
            return family
    return found


def _unless_several(table: Table, role: str, roles: Roles) -> list[Column]:
    found = with_usual_name(table, role, taken_columns(roles))
    return found if len(found) == 1 else []


def _usual_ids(table: Table, roles: Roles) -> list[Column]:
    """Return the one column with a usual name for ids. Beside another, `index` is the number of the row."""
    found = with_usual_name(table, "ids", taken_columns(roles))
    if len(found) > 1:
        found = [column for column in found if not is_row_number_name(column.header)]
    return found if len(found) == 1 else []


def _last_free(table: Table, roles: Roles) -> list[Column]:
    """Return the table's only column that has no role, and holds neither ids nor pandas' index."""
    free = [column for column in free_columns(table, roles) if not is_usual_name(column.header, "ids")]
    has_index = table.has_header and not table.names[0]
    return [table.column(free[-1].index + 1)] if len(free) == 1 + has_index else []


def _find_outputs(table: Table, gold: Table | None, roles: Roles, metrics: Mapping[str, Metric]) -> None:
    """Find the targets, and those of the model's outputs that the metrics need."""
    stated = roles.keys() & {"preds", *OUTPUTS}
    home = table if gold is None else gold
    if "target" not in roles:
        _assign(roles, "target", _usual(home, "target", roles))
    if not stated or (stated == {"scores"} and any(map(scores_labels, metrics.values()))):
        _assign(roles, "preds", _usual(table, "preds", roles))
        if gold is not None and "preds" not in roles:  # A submission often has the gold file's header.
            _assign(roles, "preds", _usual(table, "preds", roles, named_as="target"))
    if "target" not in roles and (gold is not None or "preds" in roles):  # STS-B calls its targets "score".
        _assign(roles, "target", _usual(home, "target", roles, named_as="scores"))
    if "target" not in roles and table.find("pred_text") in roles.get("preds", ()) and (text := home.find("text")):
        roles["target"] = [text]  # NeMo's manifests have the reference there.
    if "target" not in roles and gold is not None:
        _assign(roles, "target", _last_free(gold, roles))
    needs_scores = any(
        has_threshold(metric) or (metric.target_kind in ("classes", "relevance") and not scores_labels(metric))
        for metric in metrics.values()
    )
    if needs_scores or "query" in roles or "preds" not in roles or not (metrics or stated):
        for role in OUTPUTS:
            if not roles.keys() & OUTPUTS:
                _assign(roles, role, _usual(table, role, roles))
    if gold is not None and not stated and not roles.keys() & {"preds", "logits", "probs"}:
        same = table.find(roles["target"][0].name) if "target" in roles and gold.has_header else None
        if same or "scores" not in roles:
            roles.pop("scores", None)
            _assign(roles, "preds", [same] if same else _last_free(table, roles))


def _check(table: Table, gold: Table | None, roles: Roles, kinds: Collection[str | None]) -> None:
    """Refuse roles that are missing or that clash. Values alone need no target."""
    if "values" in kinds and "values" not in roles:
        raise missing_column(table, "values", "the values")
    outputs = roles.keys() & {"preds", *OUTPUTS}
    if not outputs and "values" in roles and gold is None:
        roles.pop("target", None)
    elif "target" not in roles and gold is not None:
        raise missing_column(gold, "target", "the targets")
    elif "target" not in roles:
        raise missing_column(table, "target", "the targets", "--gold FILE if they are in another file")
    elif not outputs:
        raise missing_column(table, "preds", "the predictions", "--scores, --probs or --logits")
    if len(roles.keys() & OUTPUTS) > 1:
        raise InputError("give one of --scores, --probs and --logits")
    seen: dict[Column, str] = {}
    for role in ("target", "preds", *OUTPUTS):
        for column in roles.get(role, ()):
            if seen.get(column) in ("target", role):
                raise InputError(
                    f"{table.name}: {column} is given both as --{seen[column]} and as --{role}; change one"
                )
            seen[column] = role
