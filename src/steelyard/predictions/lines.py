"""From plain text files to a `SavedSet`: line n of the predictions goes with line n of each file of references."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from steelyard.errors import InputError
from steelyard.files.finder import NO_COLUMN
from steelyard.files.lines import lines_by_id, read_lines, split_ids
from steelyard.files.names import HEADER_WORDS, name_key
from steelyard.files.reader import format_of, is_table
from steelyard.files.source import Source
from steelyard.predictions.saved_set import SavedSet
from steelyard.predictions.set_files import SetFiles

_WHAT = "plain text"
# By the value of --ids: the end of a line at which its id stands, and how such an id looks. Kaldi's come first, and
# have a digit. sclite's come last, in round brackets.
_ID_PLACES = {"1": ("starts", re.compile(r"\S*?\d\S*")), "-1": ("ends", re.compile(r"\(\S+\)"))}
_ID_TAB_TEXT = re.compile(r"(?=\S*\d)\S+\t[^\t]*")
_LINES_LOOKED_AT = 20
_FEWEST_TO_ALIGN = 20  # lines, below which their lengths say too little about where two files part


@dataclass(frozen=True)
class _Text:
    """The lines of one side, with the name that messages give it."""

    name: str
    lines: list[str]


def _has_header(source: Source) -> bool:
    """Return whether the first line is the names of columns, with a usual one among them."""
    cells = [cell.strip('" \r\n') for cell in re.split(r"[\t,;|]", next(source.lines(), ""))]
    are_names = all(len(cell.split()) <= 3 and not cell.endswith(".") for cell in cells)
    return are_names and not HEADER_WORDS.isdisjoint(map(name_key, cells))


def _has_columns(source: Source) -> bool:
    """Return whether each of the opening lines has a tab, and they are not just an id and a text."""
    opening = list(islice(source.lines(), _LINES_LOOKED_AT))
    end_in_ids = all(_ID_PLACES["-1"][1].fullmatch(line.rpartition("\t")[2].strip()) for line in opening)
    return all("\t" in line for line in opening) and not (end_in_ids or _is_id_and_text(source))


def _is_id_and_text(source: Source) -> bool:
    """Return whether a file opens with an id, a tab and a text. One that may quote its texts is left to be a table."""
    return _ID_TAB_TEXT.fullmatch(next(source.lines(), "")) is not None and not source.contains(b'\t"')


def _stated_ids(files: SetFiles) -> str:
    return ",".join(files.options.columns.get("ids", ()))


def matches(files: SetFiles) -> bool:
    """Return whether metrics of text were asked for, and the files may be plain text."""
    return files.asks_for("texts") and _may_be_text(files)


def may_be_sentences(files: SetFiles) -> bool:
    """Return whether files that could not be read as tables would match with metrics of text, and have words."""
    with suppress(InputError):
        opening = (line for source in files.gold for line in islice(source.lines(), _LINES_LOOKED_AT))
        return _may_be_text(files) and any(len(line.split()) > 3 for line in opening)
    return False


def _may_be_text(files: SetFiles) -> bool:
    """Return whether there are references, and neither the files nor the options speak of a table."""
    options, sources = files.options, [*files.sources, *files.gold]
    if not files.gold or options.conll or options.columns.keys() & {"target", "preds"}:
        return False
    if any(format_of(source) != "delimited" for source in sources):
        return False
    ids = _stated_ids(files)
    in_columns = any(map(is_table, sources)) or (not ids and any(map(_has_columns, sources)))
    if in_columns and (ids == NO_COLUMN or not all(map(_is_id_and_text, sources))):
        return False
    header = options.reading.get("header")
    return not (any(map(_has_header, sources)) if header is None else header)


def read(files: SetFiles) -> SavedSet:
    """Read the set's files as one text, and each gold file as a further reference for all its lines."""
    files.refuse_table_options(_WHAT, but=("ids", "header"))
    metrics, stated = files.metrics(_WHAT, "texts", ("bleu", "chrf", "wer")), _stated_ids(files)
    names = " and ".join(source.name for source in files.sources)
    if stated not in ("", NO_COLUMN, *_ID_PLACES):
        raise InputError(
            f"--ids {stated}: {names} is {_WHAT}; pass --ids 1 if each line starts with its id, or -1 if that is last"
        )
    ours = _Text(names, [line for source in files.sources for line in read_lines(source)])
    golds = [_Text(source.name, read_lines(source)) for source in files.gold]
    saved = SavedSet(metrics, details={"references": len(golds)})
    if not stated and all(map(_is_id_and_text, [*files.sources, *files.gold])):
        stated = "1"
    if stated in _ID_PLACES:
        ids, preds, references = _join_by_id(ours, golds, stated)
        saved.fields["ids"], saved.details["columns"] = pa.array(ids, pa.large_string()), {"ids": stated}
    else:
        for gold in golds:
            for place in () if stated else _ID_PLACES:
                _refuse_ids(ours, gold, place)
            _check_counts(ours, gold, several=len(files.sources) > 1)
        preds, references = ours.lines, [gold.lines for gold in golds]
    saved.fields["target"] = references[0] if len(golds) == 1 else list(map(list, zip(*references, strict=True)))
    saved.fields["preds"] = preds
    return saved


def _refuse_ids(ours: _Text, gold: _Text, place: str) -> None:
    """Refuse files whose lines all have what may be an id at this place. It would count as a word."""
    ids, (verb, pattern) = [], _ID_PLACES[place]
    for side in (ours, gold):
        names, rests = split_ids(side.lines, last=place == "-1")
        words = list(filter(None, names))
        are_ids = all(map(pattern.fullmatch, words)) and len(set(words)) == len(words) > 1
        if not are_ids or 2 * sum(map(bool, rests)) <= len(words):
            return
        ids.append(words)
    if 2 * len(set(ids[0]) & set(ids[1])) > min(map(len, ids)):
        raise InputError(
            f"every line of {ours.name} and {gold.name} {verb} with what may be an id, such as {ids[0][0][:60]!r}; "
            f"pass --ids {place} to join the lines by it, or --ids none if it is a part of the text"
        )


def _join_by_id(ours: _Text, golds: Sequence[_Text], place: str) -> tuple[list[str], list[str], list[list[str]]]:
    """Return the ids, the predictions and each gold file's references, in the order of the predictions."""
    last = place == "-1"
    predicted, references = lines_by_id(ours.name, ours.lines, last=last), []
    for gold in golds:
        expected = lines_by_id(gold.name, gold.lines, last=last)
        for side, own, other, others in ((ours, predicted, gold, expected), (gold, expected, ours, predicted)):
            if alone := [name for name in own if name not in others]:
                raise InputError(
                    f"{side.name}, line {own[alone[0]][0]}: the id {alone[0][:60]!r} is not in {other.name}, which "
                    f"lacks {len(alone):,} in all; give both files the same ids, with no text where nothing was said"
                )
        references.append([expected[name][1] for name in predicted])
    return list(predicted), [text for _, text in predicted.values()], references


def _check_counts(ours: _Text, gold: _Text, *, several: bool) -> None:
    if len(ours.lines) == len(gold.lines):
        return
    shorter, longer = sorted((ours, gold), key=lambda side: len(side.lines))
    advice = "give both one line an example, and an empty line where there is no text"
    if several:
        advice = "several files are parts of one text, so score several systems as NAME=FILE each"
    raise InputError(
        f"{ours.name} has {len(ours.lines):,} lines and {gold.name} has {len(gold.lines):,}; "
        f"{_where_they_part(shorter, longer)}; {advice}"
    )


def _where_they_part(shorter: _Text, longer: _Text) -> str:
    """Say which line of the longer file is likely the first without a partner.

    A text is about as long as its reference, so the lengths of the lines show where the files go out of step.
    """
    count, surplus = len(shorter.lines), len(longer.lines) - len(shorter.lines)
    if not any(longer.lines[count:]):
        return f"{longer.name} ends in empty lines from line {count + 1:,} on, and an empty line is an example"
    if longer.lines.count("") - shorter.lines.count("") == surplus:
        at = next(at for at, line in enumerate(longer.lines) if not line and shorter.lines[at : at + 1] != [""])
        return f"{longer.name}, line {at + 1:,} is empty, and an empty line is an example"
    ours, theirs = (np.log1p(list(map(len, side.lines))) for side in (shorter, longer))
    gains = np.abs(ours - theirs[:count]) - np.abs(ours - theirs[surplus:])  # of moving a line by the surplus
    at = int(np.append(np.cumsum(gains[::-1])[::-1], 0).argmax())
    if count < _FEWEST_TO_ALIGN or at == count:
        return f"{longer.name} has no partner from line {count + 1:,} on"
    return f"by the lengths of their lines, they go out of step near line {at + 1:,}"
