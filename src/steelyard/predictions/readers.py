"""Which reader takes a set's files: one for a field's own format, or else that of CoNLL columns or of tables."""

from __future__ import annotations

import importlib

from steelyard.errors import InputError
from steelyard.files.column import EmptyCellError
from steelyard.files.conll import looks_like_conll, read_conll
from steelyard.files.reader import read_table
from steelyard.predictions.lines import may_be_sentences
from steelyard.predictions.roles import split_names
from steelyard.predictions.saved_set import SavedSet
from steelyard.predictions.set_files import SetFiles
from steelyard.predictions.tables import read_saved_table
from steelyard.predictions.tagged import read_saved_tags
from steelyard.predictions.trec import advice_on_runs

# Modules of this package, of which the first that matches reads the files. Each has two functions:
#   matches(files: SetFiles) -> bool, which is asked of every file and so looks only at its start;
#   read(files: SetFiles) -> SavedSet.
_OWN_FORMATS = ("coco", "trec", "lines")


def read_set(files: SetFiles) -> SavedSet:
    """Return the set that the files hold."""
    for name in _OWN_FORMATS:
        reader = importlib.import_module(f"steelyard.predictions.{name}")
        if reader.matches(files):
            saved: SavedSet = reader.read(files)
            return saved
    try:
        return _read_columns(files)
    except InputError as error:
        if advice := advice_on_runs(files):
            raise InputError(f"{error}. {advice}") from None
        if files.options.metrics or not may_be_sentences(files):
            raise
        raise InputError(f"{error}. If the files are plain text, ask for --metrics bleu,chrf, wer or rouge_l") from None


def _read_columns(files: SetFiles) -> SavedSet:
    """Read one set, as CoNLL columns or as a table."""
    sources, gold, options = files.sources, files.gold, files.options
    given = [name for names in options.columns.values() for name in names]
    names = [piece for name in given for piece in split_names(name)]
    conll = options.conll
    if conll is None:
        numbered = all(name.lstrip("-").isdigit() for name in names)
        conll = numbered and any(looks_like_conll(side[0]) for side in (sources, gold) if side)
    if conll:
        return read_saved_tags(read_conll(sources), read_conll(gold) if gold else None, options)
    reading = {"names": [*given, *names], **options.reading}
    table = read_table(sources, **reading)
    try:
        return read_saved_table(table, read_table(gold, **reading) if gold else None, options, texts=files.saving)
    except EmptyCellError as error:
        raise InputError(f"{error}, or pass --skip-empty to leave out all such rows") from None
