"""From a TREC run and its qrels to a `SavedSet`, with one example a judged query."""

from __future__ import annotations

import math
from contextlib import suppress

import pyarrow as pa

from steelyard.errors import InputError
from steelyard.files.source import Source
from steelyard.files.trec import BEIR_QRELS, QRELS, RUN, first_line_in, read_qrels, read_run
from steelyard.metrics.ranking.runs import JudgedRun, judge
from steelyard.predictions.roles import MEASURED
from steelyard.predictions.saved_set import SavedSet
from steelyard.predictions.set_files import SetFiles

_WHAT = "a TREC run"
_USUAL = ("ndcg@10", "ndcg", "map", "mrr", "precision@10", "recall@10", "recall@100", "recall@1000")


def _has_q0(source: Source) -> bool:
    """Return whether a file opens as only a run does, with `Q0` in its second column."""
    found = first_line_in(source, RUN)
    return found is not None and found[1][1].upper() == "Q0"


def matches(files: SetFiles) -> bool:
    """Return whether either side is a run. One without `Q0` is known only by the judgements beside it."""
    options, ours = files.options, files.sources[0]
    if options.conll or options.columns.keys() & MEASURED:
        return False
    if any(map(_has_q0, [ours, *files.gold[:1]])):
        return True
    if not files.gold or files.asks_for("texts"):
        return False
    run = first_line_in(ours, RUN)
    return run is not None and run[1][3].isdecimal() and first_line_in(files.gold[0], QRELS) is not None


def advice_on_runs(files: SetFiles) -> str | None:
    """Return what to say if files that could not be read as tables have qrels as their gold."""
    with suppress(InputError):
        found = first_line_in(files.gold[0], QRELS) if files.gold and not files.options.columns else None
        if found and found[1][1] in ("0", "Q0"):
            return f"If {files.gold[0].name} holds qrels, give a run with the columns {', '.join(RUN.columns)}"
    return None


def read(files: SetFiles) -> SavedSet:
    """Score every judged query, as `trec_eval -c` does."""
    name = files.sources[0].name
    if not files.gold:
        raise InputError(f"{name} is {_WHAT}; give its relevance judgements with --gold QRELS")
    if _has_q0(files.gold[0]):
        advice = "swap the two files" if first_line_in(files.sources[0], QRELS, BEIR_QRELS) else "give the qrels there"
        raise InputError(f"--gold {files.gold[0].name} is {_WHAT}, and not relevance judgements; {advice}")
    files.refuse_table_options(_WHAT)
    metrics, judgements = files.metrics(_WHAT, "relevance", _USUAL), read_qrels(files.gold)
    judged = judge(read_run(files.sources), judgements)
    if not judged.retrieved.any():
        raise InputError(
            f"{name} has queries such as {judged.unjudged[0][:60]!r}, and {files.gold[0].name} such as "
            f"{judged.queries[0][:60]!r}, with none in common; give the judgements of this run's queries"
        )
    return SavedSet(
        metrics,
        {**judged.inputs(), "ids": pa.array(judged.queries, pa.large_string())},
        details={"queries_not_in_run": len(judged.missing), "queries_not_judged": len(judged.unjudged)},
        warnings=[f"{name}: {note}" for note in judged.notes()],
        shown=_table_of_queries(judged) if files.saving else None,
    )


def _table_of_queries(judged: JudgedRun) -> pa.Table:
    found = [[int(rank) for rank in ranks if rank < math.inf] for ranks in judged.ranks]
    return pa.table(
        {
            "id": judged.queries,
            "retrieved": judged.retrieved,
            "relevant": [sum(grade > 0 for grade in grades) for grades in judged.grades],
            "relevant_retrieved": list(map(len, found)),
            "first_relevant_rank": pa.array([min(ranks, default=None) for ranks in found], pa.int64()),
        }
    )
