"""Reporting a search over shapes: the smallest failure, and the line that reproduces it."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import linecache
from collections.abc import Mapping
from typing import Any

from steelyard.parity import Result
from steelyard.parity.functions import prefixed
from steelyard.parity.shapes.search import ShapeSearch
from steelyard.parity.shapes.trying import Outcome

_OF_THE_SEARCH = ("sizes", "layouts", "tries", "seeds")


def assert_for_sizes(functions: Mapping[str, Any], options: Mapping[str, Any], caller: inspect.Traceback) -> Result:
    """Return one result with the tensors of every shape, or raise AssertionError for the smallest that did not pass."""
    __tracebackhide__ = True
    outcomes = ShapeSearch(*functions.values(), **options).run()
    troubled = [outcome for outcome in outcomes if outcome.verdict != "pass"]
    if troubled:
        first = troubled[0]
        line = _reproducing_call(first, functions, options, _call_in_source(caller))
        error = AssertionError(
            f"parity: {_summary(troubled, len(outcomes))}. To reproduce it:\n\n    {line}\n\n{_details(first)}"
        )
        raise error from first.result if isinstance(first.result, Exception) else None
    results = {outcome.case: outcome.result for outcome in outcomes if isinstance(outcome.result, Result)}
    tensors = (tensor for case, result in results.items() for tensor in prefixed(result, f"{case}: "))
    return dataclasses.replace(results[outcomes[-1].case], tensors=tuple(tensors))


def _summary(troubled: list[Outcome], count: int) -> str:
    first = troubled[0]
    seeds = f"seed {first.seeds[0]}" if len(first.seeds) == 1 else f"{len(first.seeds)} seeds pooled"
    if first.verdict == "fail":
        return f"the smallest shape that fails is {first.case}, with {seeds}"
    return (
        f"no shape fails, but {len(troubled):,} of {count:,} cases are inconclusive; leave them out of the ranges if "
        f"they have no right answer. The smallest is {first.case}, with {seeds}"
    )


def _details(outcome: Outcome) -> str:
    return f"The candidate raised {outcome.result!r}" if isinstance(outcome.result, Exception) else str(outcome.result)


def _call_in_source(caller: inspect.Traceback) -> ast.Call | None:
    """Return the call of `assert_parity` as the user wrote it, if its source can be read."""
    try:
        tree = ast.parse("".join(linecache.getlines(caller.filename)))
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and caller.positions == (
            node.lineno,
            node.end_lineno,
            node.col_offset,
            node.end_col_offset,
        ):
            return node if ast.unparse(node.func).endswith("assert_parity") else None
    return None


def _reproducing_call(
    outcome: Outcome, functions: Mapping[str, Any], options: Mapping[str, Any], call: ast.Call | None
) -> str:
    """Return the user's call, narrowed to one case. Without its source, functions go by their names."""
    written: dict[str | None, str] = {}
    if call and not any(isinstance(argument, ast.Starred) for argument in call.args):
        written |= {name: ast.unparse(argument) for name, argument in zip(functions, call.args, strict=False)}
        written |= {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    names = {role: str(getattr(function, "__name__", "")) for role, function in functions.items()}
    arguments = [written.get(role, name if name.isidentifier() else role) for role, name in names.items()]
    narrowed = {"sizes": dict(outcome.case.sizes), "layouts": outcome.case.layout, "seeds": list(outcome.seeds)}
    arguments += [f"{name}={value!r}" for name, value in narrowed.items()]
    arguments += [
        f"{name}={written.get(name, repr(value))}" for name, value in options.items() if name not in _OF_THE_SEARCH
    ]
    return f"{ast.unparse(call.func) if call else 'assert_parity'}({', '.join(arguments)})"
