"""What an adapter says of outputs that it cannot read: their shapes, and the `fields` function to write."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from steelyard.arrays import has_rows, is_array, tree
from steelyard.integrations import readings as kinds
from steelyard.integrations.readings import OutputReading

_MOST_SHOWN = 6  # arrays of one argument
_PLAIN = '"logits": {outputs}, "target": {labels}'
_CODE = {
    kinds.CLASSES_FIRST: _PLAIN + ', "class_axis": 1',
    kinds.PROBABILITIES: '"probs": {outputs}, "target": {labels}',
    kinds.BINARY_PROBABILITIES: '"probs": {outputs}, "target": {labels}',
    kinds.NEXT_TOKEN: '"logits": {outputs}[:, :-1], "target": {labels}[:, 1:]',
    kinds.SHIFT_LABELS: '"logits": {outputs}, "target": batch["shift_labels"]',
    kinds.ONE_HOT: _PLAIN + ".argmax(-1)",
    kinds.VALUES: '"preds": {outputs}, "target": {labels}',
}
_RESHAPE = "changed so that the logits have the target's shape and then one axis of classes"


def ask_for_fields(
    arguments: Mapping[str, Any], readings: Sequence[OutputReading] = (), outputs: Any = None, labels: Any = None
) -> str:
    """Return the end of a message: the shapes of what a `fields` function gets, and such a function.

    `arguments` are that function's, by name. The first holds the outputs, and the second the labels. A function is
    given for each of the `readings` of `outputs` against `labels`, or else for the first two arrays that fit together.
    """
    arrays = [dict(_arrays_within(value, name)) for name, value in arguments.items()]
    if is_array(outputs) and is_array(labels):
        names = _name_of(outputs, arrays[0]), _name_of(labels, arrays[1])
    else:
        names, readings = _first_fit(arrays[0], arrays[1])
    start = f"fields=lambda {', '.join(arguments)}: "
    spelt = {
        one.name: start + "{" + _code_of(one).format(outputs=names[0], labels=names[1]) + "}"
        for one in readings
        if not one.is_adapted
    }
    if len(spelt) > 1:
        functions = ", or ".join(f"{code} for {name}" for name, code in spelt.items())
    elif spelt:
        functions = next(iter(spelt.values()))
    else:
        functions = start + "{" + _PLAIN.format(outputs=names[0], labels=names[1]) + "}, " + _RESHAPE
    shapes = (_shapes(name, value, own) for (name, value), own in zip(arguments.items(), arrays, strict=True))
    return f"The shapes are: {', '.join(shapes)}. To say what is scored, pass {functions}"


def _arrays_within(node: Any, code: str) -> Iterator[tuple[str, Any]]:
    """Yield each array with the Python expression that reaches it."""
    if is_array(node):
        yield code, node
    elif (found := tree.children(node)) is not None:
        kind, children = found
        for key, child in children.items():
            if kind in ("dataclass", "named tuple"):
                yield from _arrays_within(child, f"{code}.{key}")
            else:
                yield from _arrays_within(child, f'{code}["{key}"]' if isinstance(key, str) else f"{code}[{key!r}]")


def _shapes(name: str, value: Any, arrays: Mapping[str, Any]) -> str:
    shown = [f"{code} {tuple(array.shape)}" for code, array in itertools.islice(arrays.items(), _MOST_SHOWN)]
    if len(arrays) > _MOST_SHOWN:
        shown.append(f"{len(arrays) - _MOST_SHOWN} more in {name}")
    return ", ".join(shown) or f"no array in {name} ({type(value).__name__})"


def _name_of(array: Any, arrays: Mapping[str, Any]) -> str:
    """Return the expression for this array, or for one of its shape, since trainers hand on detached copies."""
    same = (code for code, other in arrays.items() if other is array)
    alike = (code for code, other in arrays.items() if tuple(other.shape) == tuple(array.shape))
    return next(itertools.chain(same, alike), "...")


def _first_fit(outputs: Mapping[str, Any], labels: Mapping[str, Any]) -> tuple[tuple[str, str], list[OutputReading]]:
    """Return the expressions of the first output and label whose shapes allow a reading, and that reading."""
    named = [code for code in labels if "label" in code or "target" in code] or list(labels)[::-1]
    pairs = [(output, label) for label in named for output in outputs if has_rows(outputs[output])]
    for output, label in pairs:
        if has_rows(labels[label]) and (readings := kinds.possible_readings(outputs[output], labels[label], {})):
            return (output, label), readings[:1]
    return pairs[0] if pairs else (next(iter(outputs), "..."), next(iter(named), "...")), []


def _code_of(reading: OutputReading) -> str:
    """Return the entries of the dict that a `fields` function returns for this reading."""
    code, shift = _CODE.get(reading.kind, _PLAIN), "[:, 1:]" if reading.kind == kinds.NEXT_TOKEN else ""
    if reading.padding == kinds.PADDING:
        code += f', "mask": batch["attention_mask"]{shift}'
    elif reading.padding:
        code += f', "mask": {{labels}}{shift} != {reading.padding.split()[-1]}'
    if reading.kind in (kinds.BINARY, kinds.BINARY_PROBABILITIES) and reading.target.ndim == 2:
        code += ', "multilabel": True'
    return code
