"""Which column plays which role: those that the user named, and then those whose names are obvious."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.names import USUAL_NAMES, name_key
from steelyard.files.table import Table
from steelyard.inputs.keywords import OUTPUTS
from steelyard.metrics.classification.label_statistics import Labels
from steelyard.metrics.protocol import Metric

Roles = dict[str, list[Column]]

_FAMILIES = {  # one column a class
    "logits": re.compile(r"logits?([\W_].+|\d+)", re.IGNORECASE),
    "probs": re.compile(r"(p|prob|probs|proba|probability)([\W_].+|\d+)", re.IGNORECASE),
    "scores": re.compile(r"scores?([\W_].+|\d+)", re.IGNORECASE),
}
MEASURED = ("target", "preds", *OUTPUTS, "values")
_SINGLE = ("ids", "weight", "query", "cluster", "text", "tokens", "bytes")
_ID = re.compile(r"(?i:(?:.*[\W_])?(?:id|key|uuid|guid))|.*[a-z](?:Id|ID)")
_ROW_NUMBER = re.compile(r"(unnamed:\d+|index|indexlevel0|row|rownumber)?")
NO_IDS = "none"


def header_of(column: Column) -> str:
    """Return the column's name as the header has it, which may be empty."""
    return column.table.names[column.index]


def is_id_name(name: str) -> bool:
    """Return whether a column is named as ids are, such as `id`, `customer_id` or `PassengerId`."""
    return name_key(name) in USUAL_NAMES["ids"] or _ID.fullmatch(name) is not None


def is_row_number_name(name: str) -> bool:
    """Return whether a column is named as pandas, R and GLUE name the numbers of a file's rows."""
    return _ROW_NUMBER.fullmatch(name_key(name)) is not None


def lists_each(names: Sequence[str]) -> bool:
    """Return whether an option lists its columns one by one, and so gives their order."""
    return bool(names) and not any("*" in name for name in names)


def pieces(name: str) -> list[str]:
    """The names that commas part."""
    return [piece.strip() for piece in name.split(",") if piece.strip()]


def _named(table: Table, option: str, name: str) -> list[Column]:
    pattern = name.casefold() if "*" in name and not table.find(name) else None
    matches = [at for at, other in enumerate(table.names) if pattern and fnmatchcase(other.casefold(), pattern)]
    return [Column(table, at) for at in matches] or [table.column(name, f"--{option}")]


def _given(table: Table, gold: Table | None, role: str, names: Sequence[str]) -> Iterator[Column]:
    """The columns that an option names. Commas part several, unless a column has that very name."""
    for whole in names:
        is_one = role in _SINGLE or table.find(whole) or (gold is not None and gold.find(whole))
        for name in [whole] if is_one else pieces(whole):
            elsewhere = role == "target" or (role not in (*MEASURED, "ids") and _only_in(gold, table, name))
            found = _named(gold if gold is not None and elsewhere else table, role, name)
            if role in _SINGLE and len(found) > 1:
                raise InputError(f"--{role} takes one column, and {name!r} fits {len(found)}; name one of them")
            yield from found


def _free(table: Table, roles: Roles) -> list[Column]:
    taken = {column for columns in roles.values() for column in columns}
    return [column for at in range(len(table.names)) if (column := Column(table, at)) not in taken]


def _obvious(table: Table, role: str, roles: Roles, *, like: str | None = None, strict: bool = True) -> list[Column]:
    """The one free column with a usual name for a role, or for the role it is `like`. Two are an error if `strict`."""
    free = _free(table, roles)
    found = [column for column in free if name_key(table.names[column.index]) in USUAL_NAMES[like or role]]
    if len(found) > 1 and strict:
        names = " and ".join(repr(column.name) for column in found[:5])
        raise InputError(f"{table.name}: each of {names} could be the {role}; choose with --{role}")
    if role in _FAMILIES and like is None:
        family = [column for column in free if _FAMILIES[role].fullmatch(column.name)]
        if len(family) > 1 and set(found) <= set(family):  # prob_a is one of a family, and also spells proba
            return family
    return found if len(found) == 1 else []


def _only(table: Table, roles: Roles) -> list[Column]:
    """The table's one column that has no role and is not a row's number."""
    taken = {column.index for columns in roles.values() for column in columns if column.table is table}
    index = table.has_header and not table.names[0]
    free = [at for at, name in enumerate(table.names) if at not in taken and name_key(name) not in USUAL_NAMES["ids"]]
    return [table.column(free[-1] + 1)] if len(free) == 1 + index else []


def _put(roles: Roles, role: str, columns: list[Column]) -> None:
    if columns:
        roles[role] = columns


def find_roles(
    table: Table, gold: Table | None, given: Mapping[str, Sequence[str]], metrics: Mapping[str, Metric]
) -> Roles:
    """The columns of each role. `gold ids` are the gold file's; targets come from there, and groups may."""
    roles: Roles = {}
    without_ids = list(given.get("ids", ())) == [NO_IDS] and not table.find(NO_IDS)
    if without_ids:
        given = {role: names for role, names in given.items() if role != "ids"}
    for role, names in given.items():
        _put(roles, role, list(_given(table, gold, role, names)))
    if gold is not None and "ids" in given:
        roles["gold ids"] = list(_given(gold, None, "ids", given["ids"]))
    kinds = {metric.target_kind for metric in metrics.values()}
    if kinds != {"values"} and given.keys() & MEASURED != {"values"}:
        _find_outputs(table, gold, roles, metrics)
    if "relevance" in kinds and "query" not in roles:
        _put(roles, "query", _obvious(table, "query", roles))
    if "bytes" not in roles and any("bytes" in metric.statistic.fields for metric in metrics.values()):
        _put(roles, "bytes", _obvious(table, "bytes", roles))
        if "bytes" not in roles:
            raise InputError(f"{table.name}: which column holds the bytes? Pass --bytes; it has {table.describe()}")
    if "values" not in roles and ("values" in kinds or not roles.keys() & MEASURED):
        _put(roles, "values", _obvious(table, "values", roles) or _only(table, roles))
    _check(table, gold, roles, kinds)
    for role, home in {"ids": table, "gold ids": gold}.items():
        if home is not None and role not in roles and not without_ids:
            _put(roles, role, _obvious_ids(home, roles))
    return roles


def _obvious_ids(table: Table, roles: Roles) -> list[Column]:
    """Return the one column with a usual name for ids. Beside another, `index` is the number of the row."""
    found = [column for column in _free(table, roles) if name_key(header_of(column)) in USUAL_NAMES["ids"]]
    if len(found) > 1:
        found = [column for column in found if not is_row_number_name(header_of(column))]
    return found if len(found) == 1 else []


def find_possible_ids(table: Table, roles: Roles) -> list[Column]:
    """Return the free columns such as `question_id`, whose first cells are mostly distinct."""
    found = [column for column in _free(table, roles) if is_id_name(header_of(column))]
    found = [column for column in found if name_key(header_of(column)) not in USUAL_NAMES["target"]]
    return [column for column in found[:3] if 2 * len(set(map(str, column.peek()))) > len(column.peek())]


def find_spare_predictions(roles: Roles) -> list[Column]:
    """Return the column of predicted labels that stands beside the scores without being scored, if there is one."""
    table = next(roles[role][0].table for role in OUTPUTS if role in roles)
    return _obvious(table, "preds", roles, strict=False)


def _only_in(gold: Table | None, table: Table, name: str) -> bool:
    return gold is not None and table.find(name) is None and gold.find(name) is not None


def _find_outputs(table: Table, gold: Table | None, roles: Roles, metrics: Mapping[str, Metric]) -> None:
    stated = roles.keys() & {"preds", *OUTPUTS}
    home = table if gold is None else gold
    if "target" not in roles:
        _put(roles, "target", _obvious(home, "target", roles))
    needs_labels = any(isinstance(metric.statistic, Labels) for metric in metrics.values())
    if not stated or (stated == {"scores"} and needs_labels):
        _put(roles, "preds", _obvious(table, "preds", roles))
        if gold is not None and "preds" not in roles:  # a submission often has the gold file's header
            _put(roles, "preds", _obvious(table, "preds", roles, like="target"))
    if "target" not in roles and (gold is not None or "preds" in roles):  # STS-B calls its targets "score"
        _put(
            roles,
            "target",
            _obvious(home, "target", roles, like="scores") or ([] if gold is None else _only(gold, roles)),
        )
    wanted = [
        m for m in metrics.values() if m.target_kind in ("classes", "relevance") and not isinstance(m.statistic, Labels)
    ]
    wanted += [metric for metric in metrics.values() if getattr(metric, "threshold", None) is not None]
    if wanted or "query" in roles or "preds" not in roles or not (metrics or stated):
        for role in OUTPUTS:
            if not roles.keys() & OUTPUTS:
                _put(roles, role, _obvious(table, role, roles))
    if gold is not None and not stated and not roles.keys() & {"preds", "logits", "probs"}:
        same = table.find(roles["target"][0].name) if "target" in roles and gold.has_header else None
        if same or "scores" not in roles:
            roles.pop("scores", None)
            _put(roles, "preds", [same] if same else _only(table, roles))


def _check(table: Table, gold: Table | None, roles: Roles, kinds: Collection[str | None]) -> None:
    if "values" in kinds and "values" not in roles:
        raise InputError(f"{table.name}: which column holds the values? Pass --values; it has {table.describe()}")
    outputs = roles.keys() & {"preds", *OUTPUTS}
    if outputs or "values" not in roles or gold is not None:
        if "target" not in roles:
            home = table if gold is None else gold
            options = "--target or --gold FILE" if gold is None else "--target"
            raise InputError(
                f"{home.name}: which column holds the targets? Pass {options}, "
                f"and --preds, --scores, --probs or --logits if the names do not say; it has {home.describe()}"
            )
        if not outputs:
            raise InputError(
                f"{table.name}: which column holds the predictions? Pass --preds, --scores, --probs or --logits; "
                f"it has {table.describe()}"
            )
    elif "values" in roles:
        roles.pop("target", None)
    if len(roles.keys() & OUTPUTS) > 1:
        raise InputError("give one of --scores, --probs and --logits")
    seen: dict[Column, str] = {}
    for role in ("target", "preds", *OUTPUTS):
        for column in roles.get(role, ()):
            if column in seen and (seen[column] in ("target", role)):
                raise InputError(
                    f"{table.name}: {column} is given both as --{seen[column]} and as --{role}; change one"
                )
            seen[column] = role


def find_text(table: Table, gold: Table | None, roles: Roles) -> list[Column]:
    """The column of inputs, if there is one."""
    found = roles.get("text") or _obvious(table, "text", roles, strict=False)
    return found or ([] if gold is None else _obvious(gold, "text", roles, strict=False))
