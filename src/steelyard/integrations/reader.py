"""Choosing how to read a model's outputs: by the loss that it returns, or else by what the model and the batch show."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from steelyard.arrays import is_array
from steelyard.errors import InputError
from steelyard.inputs.keywords import OPTIONS
from steelyard.integrations import readings as kinds
from steelyard.integrations.evidence import ModelFacts, ObservedLoss, expected_kind
from steelyard.integrations.readings import OutputReading
from steelyard.integrations.unreadable import ask_for_fields

_MARGIN = 4  # a reading is ruled out only if it misses the loss by this many tolerances


class InferredFields(dict[str, Any]):
    """Keywords of `Evaluator.update` that the user did not write. `advice` ends the message if they are refused."""

    def __init__(self, fields: Mapping[str, Any], advise: Callable[[], str]) -> None:
        super().__init__(fields)
        self._advise = advise

    @property
    def advice(self) -> str:
        return self._advise()


class _Undecided(Exception):
    """Raised with the readings that nothing proves, or chooses between."""

    def __init__(self, readings: list[OutputReading]) -> None:
        self.readings = readings

    def __str__(self) -> str:
        if all(one.is_adapted for one in self.readings):
            return "this model's outputs do not have the shape of its labels, and its loss does not show how they fit"
        names = [one.name for one in self.readings]
        if len(names) == 1:
            return f"this model's loss does not confirm that its outputs are to be read as {names[0]}"
        if len({one.kind for one in self.readings}) > 1:
            names = list(dict.fromkeys(one.kind for one in self.readings))
        return (
            f"this model's outputs can be read in several ways ({'; '.join(names)}), and its loss does not show which"
        )


class OutputReader:
    """Turns each batch of one pass into the keywords of `Evaluator.update`.

    Readings that the loss rules out are dropped, so after a batch or so nothing is computed here.
    """

    def __init__(self) -> None:
        self._possible: set[str] | None = None  # the names of the readings not yet ruled out
        self._relied_on: str | None = None  # the reading taken where the loss left several open
        self._matched_loss = False
        self._latest = ""  # the name of the reading that the latest batch got
        # Once the only reading left takes the arrays as they are: their shapes an example, its keyword and its options.
        self._direct: tuple[Any, str, dict[str, Any]] | None = None

    def read(
        self,
        outputs: Any,
        labels: Any,
        model: ModelFacts,
        losses: Callable[[], Sequence[ObservedLoss]],
        arguments: Mapping[str, Any],
        inputs: Mapping[str, Any] | None = None,
    ) -> InferredFields:
        """Return the keywords for one batch.

        Args:
            losses: gives the batch's losses, the most telling first. It is called only if needed.
            arguments: what a `fields` function would get, by name, for a refusal to show.
            inputs: the model's keywords, if the trainer shows them.
        """
        if not (is_array(outputs) and is_array(labels)):
            problem = "this model has several outputs or labels, or they are not arrays"
            raise InputError(f"{problem}. {ask_for_fields(arguments)}. Heads can score several outputs")
        inputs, layout = inputs or {}, (outputs.shape[1:], labels.shape[1:])
        advise = functools.partial(self._advice, arguments, outputs, labels, inputs)
        if self._direct is not None and self._direct[0] == layout:
            _, keyword, options = self._direct
            return InferredFields({keyword: outputs, "target": labels, **options}, advise)
        readings = self._open_readings(outputs, labels, model, inputs)
        if not readings:
            remedy = ask_for_fields(arguments, (), outputs, labels)
            raise InputError(f"cannot read this model's outputs against its labels. {remedy}")
        try:
            chosen = self._narrow(readings, labels, model, losses, inputs)
        except _Undecided as doubt:
            raise InputError(f"{doubt}. {ask_for_fields(arguments, doubt.readings, outputs, labels)}") from None
        tokens: Any = inputs.get("input_ids")
        by_token = is_array(tokens) and tuple(tokens.shape) == tuple(labels.shape) and model.problem_type is None
        fields, self._latest = chosen.fields(multilabel=None if by_token else True), chosen.name
        is_final = self._possible == {chosen.name} and (self._matched_loss or not model.needs_proof(chosen))
        if is_final and chosen.outputs is outputs and chosen.target is labels and chosen.mask is None:
            self._direct = layout, chosen.keyword, {key: fields[key] for key in fields.keys() & OPTIONS}
        return InferredFields(fields, advise)

    def _advice(self, arguments: Mapping[str, Any], outputs: Any, labels: Any, inputs: Mapping[str, Any]) -> str:
        """Return how the latest batch was read, and the functions that would read it in another way."""
        readings = [one for one in kinds.possible_readings(outputs, labels, inputs) if one.keyword != "probs"]
        others = [one for one in readings if one.name != self._latest and not one.padding]
        remedy = ask_for_fields(arguments, others or readings[:1], outputs, labels)
        return f"The model's outputs were read as {self._latest}. {remedy}"

    def _open_readings(
        self, outputs: Any, labels: Any, model: ModelFacts, inputs: Mapping[str, Any]
    ) -> list[OutputReading]:
        """Return the readings that the shapes allow, and that no earlier batch has ruled out."""
        one_hot = self._possible is None or kinds.ONE_HOT in self._possible
        readings = kinds.possible_readings(
            outputs, labels, inputs, padding_id=model.padding_id, void=model.void, one_hot=one_hot
        )
        if self._possible is None:
            readings = [one for one in readings if one.keyword != "probs" or kinds.are_probabilities(one)]
            self._possible = {one.name for one in readings}
        return [one for one in readings if one.name in self._possible]

    def _narrow(
        self,
        readings: list[OutputReading],
        labels: Any,
        model: ModelFacts,
        losses: Callable[[], Sequence[ObservedLoss]],
        inputs: Mapping[str, Any],
    ) -> OutputReading:
        """Return the reading to take for this batch, and rule out those that it disproves."""
        # A mask that leaves out no label of this batch gives the unmasked reading, and shares its fate.
        names = {one.name for one in readings}
        same_as = {
            one.name: one.kind if one.padding and one.kind in names and not one.masks_a_label() else one.name
            for one in readings
        }
        distinct = [one for one in readings if same_as[one.name] == one.name]
        is_settled = len(distinct) == 1 and (self._matched_loss or not model.needs_proof(distinct[0]))
        if is_settled or not any(one.has_labels() for one in distinct):
            return distinct[0]
        chosen, remaining = self._choose(distinct, losses(), model, expected_kind(readings, labels, model, inputs))
        self._possible = {name for name in names if any(same_as[name] == one.name for one in remaining)}
        return chosen

    def _choose(
        self, readings: list[OutputReading], losses: Sequence[ObservedLoss], model: ModelFacts, expected: str | None
    ) -> tuple[OutputReading, list[OutputReading]]:
        """Return the reading to take for this batch, and those that remain possible."""
        for loss in losses:
            distances = [loss.distance(one) for one in readings]
            if min(distances) <= 1:
                remaining = [one for one, far in zip(readings, distances, strict=True) if far <= _MARGIN]
                # Sixteen bits cannot tell a class that is ignored from one that has a small weight.
                if loss.is_coarse and all(one.ignores_a_class for one in remaining):
                    raise _Undecided([one for one in readings if one.kind == remaining[0].kind])
                self._matched_loss = True
                break
        else:
            # The loss is of the user's own making. It cannot show whether padding that has a label counts.
            remaining = [one for one in readings if one.kind == expected and not one.ignores_a_class]
            if len(remaining) != 1 or model.needs_proof(remaining[0]):
                raise _Undecided(remaining or readings)
        if len({one.kind for one in remaining}) == 1:
            chosen = remaining[0]
        elif (preferred := next((one for one in remaining if one.kind == expected), None)) is not None:
            chosen = preferred
        else:
            raise _Undecided(remaining)
        if self._relied_on not in (None, chosen.name):
            raise _Undecided([one for one in readings if one.name in (self._relied_on, chosen.name)])
        if chosen.ignores_a_class:  # a loss with a further term may match once by chance, so each batch must show it
            remaining += [one for one in readings if one.name == chosen.kind]
        if len(remaining) > 1:
            self._relied_on = chosen.name
        return chosen, remaining
