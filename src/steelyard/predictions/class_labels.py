"""Check columns of labels before they are numbered: which spellings differ, and which labels stand for no label."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.labels import Labels, is_numeral, label_key
from steelyard.files.spellings import TRUTH, class_key, listed, may_be_distinct, spelled_several_ways

IGNORED = "-100"
_NOT_AVAILABLE = frozenset({"na", "n/a", "<na>", "nan", "null", "-"})
_ONLY_AMONG_NUMBERS = frozenset({"none", ".", "?"})

LabelColumns = Mapping[str, tuple[Column, Labels]]
"""The column and the labels of the `target`, and of the `preds` if there are any."""


def keys_kept_apart(file: str, columns: Sequence[Collection[str]], given: Sequence[str]) -> set[str]:
    """Return the class keys whose spellings are different classes.

    Spellings stay apart if `--classes` lists several of them, or if the targets and the predictions both hold them. If
    that leaves a doubt, as for words that differ only in case, the labels are refused.
    """
    if given:
        return set(spelled_several_ways(given))
    each = [spelled_several_ways(names) for names in columns]
    doubtful = {key: own for found in each for key, own in found.items() if may_be_distinct(key, own)}
    in_both = {key: each[0].get(key, set()) & each[-1].get(key, set()) for key in doubtful if len(each) > 1}
    proven = {key for key, own in in_both.items() if len(own) > 1 and may_be_distinct(key, own)}
    if any(map(is_numeral, proven)):  # the numbers are codes, so every digit of each one counts
        proven |= set(filter(is_numeral, spelled_several_ways(set().union(*columns))))
    for key, own in doubtful.items():
        differs_in_case = key in proven and len(set(map(label_key, in_both[key]))) < len(in_both[key])
        if key not in proven if is_numeral(key) else differs_in_case:
            raise InputError(
                f"{file}: the labels {listed(sorted(own))} may be one class or several; list the classes with "
                "--classes, giving one of these spellings to join them, or each of them to keep them apart"
            )
    return proven


def missing_keys(targets: Collection[str], preds: Collection[str] | None, width: int) -> set[str]:
    """Return the class keys that stand for no label, such as R's `NA` among numbers or a -1 that is never predicted.

    Args:
        targets: the class keys of the targets.
        preds: those of the predictions, if there are any.
        width: how many class scores an example has.
    """
    everything = {*targets, *(preds or ())} - {IGNORED}
    markers = everything & (_NOT_AVAILABLE | _ONLY_AMONG_NUMBERS)
    others = everything - markers
    if preds is None and len(everything) <= max(width, 2) and everything != {"-1"} and not is_numbered(others):
        return set()  # there is a class score for each of them
    missing = set()
    if is_numbered(others) or (others and others <= {"true", "false"}):
        missing = markers
    elif others and "+" not in others:
        yes_or_no = len(others) > 1 and others <= TRUTH.keys()
        missing = {key for key in markers & _NOT_AVAILABLE if yes_or_no or key not in (preds or ())}
    negative = {key for key in others if is_numeral(key) and key.startswith("-")}
    labelled = set(targets) - markers - {IGNORED}
    is_a_class = negative & set(preds) if preds is not None else len(labelled) == max(width, 2)
    if len(negative) == 1 and not is_a_class and labelled != {"-1", "1"}:
        missing |= negative
    return missing


def is_numbered(keys: Collection[str]) -> bool:
    """Return whether there are keys, and all of them are numbers."""
    return bool(keys) and all(map(is_numeral, keys))


def missing_codes(found: LabelColumns, width: int, given: Sequence[str], positive: str | None) -> dict[str, list[int]]:
    """Return the codes of the labels that stand for no label, by role. Those that the user named are classes."""
    keys = {role: list(map(class_key, labels.names)) for role, (_, labels) in found.items()}
    missing = missing_keys(keys["target"], keys.get("preds"), width)
    missing -= set(map(class_key, given if positive is None else [*given, positive]))
    return {role: [code for code, key in enumerate(own) if key in missing] for role, own in keys.items()}
