"""Read a classifier's targets and predictions, and tie its scores to the classes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steelyard.errors import InputError
from steelyard.files.column import Column
from steelyard.files.labels import Labels, merge_spellings
from steelyard.files.spellings import class_key
from steelyard.inputs.keywords import OUTPUTS
from steelyard.predictions import class_metrics, label_lists
from steelyard.predictions.classes import Align, Classes, number_classes
from steelyard.predictions.kinds import holds_lists, read_numbers
from steelyard.predictions.request import Examples, Request
from steelyard.predictions.roles import Roles, find_spare_predictions, find_text, lists_each
from steelyard.predictions.score_columns import ClassScores, agreement, classes_in_headers, looks_like_confidence


@dataclass(frozen=True)
class ClassReader:
    """Fills in `examples`, whose scores have been read. `align` brings the rows of a gold file into order."""

    roles: Roles
    request: Request
    examples: Examples
    align: Align

    @property
    def _sides(self) -> dict[str, Column]:
        return {role: self.roles[role][0] for role in ("target", "preds") if role in self.roles}

    @property
    def _output(self) -> str | None:
        return next((role for role in OUTPUTS if role in self.roles), None)

    def read(self, *, keeps_numbers: bool) -> None:
        """Read one label an example, or several. With `keeps_numbers`, a label's id is the number that it spells."""
        target = self.roles["target"]
        if len(target) > 1:
            sides = {role: self.align(read_numbers(self.roles[role]), column) for role, column in self._sides.items()}
            self._put_flags(sides, list(self.request.classes), in_columns=True)
        elif holds_lists(target[0]) or self.request.multilabel:
            self._read_lists(keeps_numbers=keeps_numbers)
        else:
            self._read_single_labels(keeps_numbers=keeps_numbers)

    def _lists_of(self, column: Column) -> list[list[Any]]:
        if holds_lists(self.roles["target"][0]) or holds_lists(column):
            return label_lists.read_lists(column, tags=False)
        return [list(filter(None, label_lists.SEPARATOR.split(cell.strip()))) for cell in column.texts()]

    def _read_lists(self, *, keeps_numbers: bool) -> None:
        request, sides = self.request, self._sides
        if len(self.roles.get("preds", ())) > 1:  # one flag a label, in a list for the targets and in columns here
            flags = {"target": self.align(sides["target"].vectors(), sides["target"])}
            self._put_flags(
                flags | {"preds": read_numbers(self.roles["preds"])}, list(request.classes), in_columns=True
            )
            return
        file = sides["target"].table.name
        lists = {role: self.align(self._lists_of(column), column) for role, column in sides.items()}
        if not holds_lists(sides["target"]) and all(len(row) == 1 for rows in lists.values() for row in rows):
            self._read_single_labels(keeps_numbers=keeps_numbers)
            return
        lists = label_lists.spelled_alike(file, lists, request.classes)
        if label_lists.are_flags(lists) and (len(lists["target"][0]) > 1 or request.multilabel):
            self._put_flags({role: np.array(rows) for role, rows in lists.items()}, list(request.classes))
            return
        sets = request.multilabel
        if sets is None and "preds" in lists:
            sets = label_lists.are_sets(sides["target"], lists, self._token_counts())
        classes = list(request.classes)
        if sets:
            scores = self.examples.fields[self._output] if self._output else np.empty((0, 0))
            if self._output and not classes:
                classes = self._classes_in_headers(lists)
            flags, classes = label_lists.to_flags(file, lists, classes, scores.shape[-1])
            self._order_scores_by(classes)
            self._put(flags, classes, multilabel=True)
            return
        if "preds" in lists:
            label_lists.check_sequences(sides, lists, request.classes)
        self._put(lists, classes, multilabel=False if "preds" in lists else request.multilabel)

    def _headers(self) -> list[str]:
        columns = self.roles[self._output] if self._output else []
        return [column.name for column in columns] if len(columns) > 1 and columns[0].table.has_header else []

    def _classes_in_headers(self, lists: label_lists.Lists) -> list[str]:
        labels = {class_key(str(item)): str(item) for rows in lists.values() for row in rows for item in row}
        return [
            labels.get(class_key(name), name) for name in classes_in_headers(self._headers(), class_key, labels) or ()
        ]

    def _order_scores_by(self, classes: list[str]) -> None:
        keys = list(map(class_key, classes))
        if self._output and (names := classes_in_headers(self._headers(), class_key, keys)):
            order = [list(map(class_key, names)).index(key) for key in keys]
            self.examples.fields[self._output] = self.examples.fields[self._output][:, order]

    def _token_counts(self) -> list[int] | None:
        """Return the number of each example's tokens, if a column lists them."""
        table = self.roles["preds"][0].table
        gold = self.roles["target"][0].table
        for column in find_text(table, None if gold is table else gold, self.roles):
            if holds_lists(column):
                return list(self.align(list(map(len, column.lists())), column))
        return None

    def _put_flags(self, flags: dict[str, NDArray[Any]], classes: list[str], *, in_columns: bool = False) -> None:
        """Put rows of 0 and 1. Beside class scores, a single 1 in every row may mark the example's one class."""
        multilabel, output, target = self.request.multilabel, self._output, flags["target"]
        if in_columns and classes and len(self.roles["target"]) > 1:
            classes = self._in_order_of_targets(classes)
        scores = self.examples.fields[output] if output else None
        is_one_hot = ((target == 0) | (target == 1)).all() and (target.sum(axis=1) == 1).all()
        if scores is not None and scores.shape == target.shape and is_one_hot and not multilabel:
            if multilabel is None and not (output == "probs" and np.allclose(scores.sum(axis=1), 1, atol=0.02)):
                raise InputError(
                    f"{self.roles['target'][0].table.name}: every row of the targets has a single 1; pass "
                    "--no-multilabel if each example has one class, or --multilabel if labels may apply together"
                )
            if "preds" not in flags or (flags["preds"].sum(axis=1) == 1).all():
                self._put({role: own.argmax(axis=1) for role, own in flags.items()}, classes, multilabel=None)
                return
        if multilabel is None and (in_columns or (scores is not None and scores.shape == target.shape)):
            multilabel = True
        self._put(flags, classes, multilabel=multilabel)

    def _in_order_of_targets(self, classes: list[str]) -> list[str]:
        spellings = {class_key(name): name for name in classes}
        names = classes_in_headers([column.name for column in self.roles["target"]], class_key, spellings)
        return [spellings[class_key(name)] for name in names] if names and len(names) == len(classes) else classes

    def _put(self, fields: Mapping[str, Any], classes: list[str], *, multilabel: bool | None) -> None:
        examples = self.examples
        examples.fields.update(sorted(fields.items()))
        examples.options |= {"multilabel": multilabel, "classes": classes or None}
        examples.metrics = examples.metrics or class_metrics.usual(examples.fields, self.request, binary=False)

    def _predictions(self, typed: Labels | None) -> Labels | None:
        """Return the predicted labels, from a column that is not in use if need be."""
        for column in () if typed else find_spare_predictions(self.roles):
            with suppress(InputError):  # it was not asked for, so it need not hold labels
                typed = column.typed_labels(missing=True)
        return typed and merge_spellings(typed, "", [], class_key)

    def _read_single_labels(self, *, keeps_numbers: bool) -> None:
        examples, request, output = self.examples, self.request, self._output
        if len(self.roles.get("preds", ())) > 1:
            raise InputError("--preds takes one column of labels; give class scores as --probs, --logits or --scores")
        typed = {role: (column, column.typed_labels()) for role, column in self._sides.items()}
        if request.multilabel is None:
            label_lists.check_not_reordered(typed["target"][0], (n for _, own in typed.values() for n in own.names))
        scores = None
        if output:
            scores = ClassScores(
                examples.fields[output],
                functools.cache(lambda: self._predictions(typed["preds"][1] if "preds" in typed else None)),
                self._headers(),
                stated=output in request.columns,
                in_given_order=lists_each(request.columns.get(output, ())),
            )
        thresholds = request.threshold is not None or any(map(class_metrics.has_threshold, examples.metrics.values()))
        classes = number_classes(typed, scores, request, self.align, renumber=not keeps_numbers, thresholds=thresholds)
        if keeps_numbers and classes.names is not None:
            raise InputError("to get metrics of classes and of numbers at once, the labels must be whole numbers")
        examples.fields.update(sorted(classes.ids.items()))
        examples.warnings += classes.warnings
        if output and examples.fields[output].ndim > 1 and classes.columns != sorted(classes.columns):
            examples.fields[output] = examples.fields[output][..., classes.columns]
        if output and scores is not None:
            self._check_scores(output, scores.width, classes)
        positive = classes.positive
        if positive is None and request.classes and scores is not None and scores.width == 2:
            positive = 1  # the user listed it second
        metrics = examples.metrics or class_metrics.usual(
            examples.fields, request, binary=classes.count == 2 and positive is not None
        )
        examples.metrics = class_metrics.aimed(metrics, classes, positive, request, typed["target"][0].table.name)
        examples.options["classes"] = classes.names
        if classes.names is not None:
            examples.details["classes"] = classes.names
        if classes.count == 2 and positive is not None:
            examples.details["positive"] = classes.name(positive)

    def _leave_out(self, output: str) -> None:
        del self.roles[output], self.examples.fields[output]

    def _check_scores(self, output: str, width: int, classes: Classes) -> None:
        """Refuse or leave out scores that belong to no known class, or that disagree with the predicted labels."""
        column, stated = self.roles[output][0], output in self.request.columns
        can_do_without = not stated and "preds" in self.roles and not self.examples.metrics
        if width == 1 and classes.positive is None and can_do_without:
            self._leave_out(output)  # it is most likely the prediction's confidence
            return
        if width == 1:
            class_metrics.check_single_score(column, output, classes)
        if classes.predicted is None or (width == 1 and classes.positive not in (0, 1)):
            return
        file, values = column.table.name, self.examples.fields[output]
        names = ",".join(each.name for each in self.roles[output])
        positive = 1 if classes.positive is None else classes.positive
        if width == 1 and not stated and looks_like_confidence(values, classes.predicted == positive):
            raise InputError(
                f"{file}: {column} looks like the confidence of the predicted label, not the score of the "
                f"positive class; pass --metrics accuracy,f1 to leave it out, or --{output} {names} to use it"
            )
        follows = agreement(values, classes.predicted, positive)
        if width <= 2 and follows < 0.1:
            problem = f"is lower for the class {classes.name(positive)!r} where that class is predicted"
            remedy = "it must be the score of the positive class, so check --positive or name another column"
        elif not stated and follows < (0.9 if width <= 2 else 0.5):
            problem, remedy = "does not agree with the predicted labels", f"pass --{output} {names} to use it"
        else:
            return
        if not can_do_without:
            raise InputError(f"{file}: {names!r:.80} {problem}; {remedy}")
        self._leave_out(output)
        self.examples.warnings.append(f"{file}: {names!r:.80} was left out, since it {problem}; {remedy}")
