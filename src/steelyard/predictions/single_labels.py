"""Read one label an example, and tie the scores to the classes."""

from __future__ import annotations

import functools
from contextlib import suppress

from steelyard.errors import InputError
from steelyard.files.labels import Labels, merge_spellings
from steelyard.files.spellings import class_key
from steelyard.metrics.model_options import has_threshold
from steelyard.predictions.class_labels import LabelColumns
from steelyard.predictions.class_metrics import for_positive_class, no_positive_class, usual_class_metrics
from steelyard.predictions.classes import ClassNumbering, number_classes
from steelyard.predictions.label_lists import check_not_reordered
from steelyard.predictions.options import ScoreOptions
from steelyard.predictions.roles import Roles, find_spare_predictions, label_columns, score_headers
from steelyard.predictions.saved_set import SavedSet
from steelyard.predictions.score_columns import ScoreColumns, agreement, looks_like_confidence


def read_single_labels(saved: SavedSet, roles: Roles, options: ScoreOptions) -> None:
    """Add class ids and metrics to a set whose scores, if it has any, have been read."""
    if len(roles.get("preds", ())) > 1:
        raise InputError("--preds takes one column of labels; give class scores as --probs, --logits or --scores")
    typed = {role: (column, column.typed_labels()) for role, column in label_columns(roles).items()}
    target, output = roles["target"][0], saved.output
    if options.multilabel is None:
        check_not_reordered(target, (name for _, labels in typed.values() for name in labels.names))
    scores = None
    if output:
        scores = ScoreColumns(
            saved.fields[output],
            functools.cache(lambda: _predicted_labels(typed, roles)),
            score_headers(roles),
            stated=output in options.columns,
            in_given_order=options.gives_order(output),
        )
    thresholds = options.threshold is not None or any(map(has_threshold, saved.metrics.values()))
    also_numbers = any(metric.target_kind == "numbers" for metric in saved.metrics.values())
    classes = number_classes(typed, scores, options, renumber=not also_numbers, thresholds=thresholds)
    if also_numbers and classes.names is not None:
        raise InputError("to get metrics of classes and of numbers at once, the labels must be whole numbers")
    saved.fields.update(sorted(classes.ids.items()))
    saved.warnings += classes.warnings
    if output and scores is not None:
        if scores.values.ndim > 1 and classes.columns != sorted(classes.columns):
            saved.fields[output] = scores.values[..., classes.columns]
        if not _scores_are_usable(saved, roles, output, scores, classes):
            del roles[output], saved.fields[output]

    positive = classes.positive
    if positive is None and options.classes and scores is not None and scores.width == 2:
        positive = 1  # The user listed it second.
    binary = classes.count == 2 and positive is not None
    metrics = saved.metrics or usual_class_metrics(saved, options, binary=binary)
    saved.metrics = for_positive_class(metrics, classes, positive, options, target.table.name)
    saved.options["classes"] = classes.names
    if classes.names is not None:
        saved.details["classes"] = classes.names
    if classes.count == 2 and positive is not None:
        saved.details["positive"] = classes.name(positive)


def _predicted_labels(typed: LabelColumns, roles: Roles) -> Labels | None:
    """Return the predicted labels, from a column that is not in use if need be."""
    labels = typed["preds"][1] if "preds" in typed else None
    for column in () if labels else find_spare_predictions(roles):
        with suppress(InputError):  # It was not asked for, so it need not hold labels.
            labels = column.typed_labels(missing=True)
    return labels and merge_spellings(labels, "", [], class_key)


def _scores_are_usable(
    saved: SavedSet, roles: Roles, output: str, scores: ScoreColumns, classes: ClassNumbering
) -> bool:
    """Return whether the scores belong to known classes and agree with the predicted labels.

    Scores that do not are refused, unless nobody asked for them and the predicted labels can be scored alone.
    """
    column, width = roles[output][0], scores.width
    file, names = column.table.name, ",".join(each.name for each in roles[output])
    can_do_without = not scores.stated and "preds" in roles and not saved.metrics
    if width == 1 and classes.positive is None and can_do_without:
        return False  # It is most likely the prediction's confidence.
    if width == 1 and classes.count > 2:
        raise InputError(
            f"{file}: {column} has one value an example, which serves two classes, and there are "
            f"{classes.count}: {classes.listed}; give --{output} one column a class"
        )
    if width == 1 and classes.positive is None:
        raise no_positive_class(f"{file}: {column}", classes)
    if classes.predicted is None or (width == 1 and classes.positive not in (0, 1)):
        return True
    values, positive = saved.fields[output], 1 if classes.positive is None else classes.positive
    if width == 1 and not scores.stated and looks_like_confidence(values, classes.predicted == positive):
        raise InputError(
            f"{file}: {column} looks like the confidence of the predicted label, not the score of the "
            f"positive class; pass --metrics accuracy,f1 to leave it out, or --{output} {names} to use it"
        )
    follows = agreement(values, classes.predicted, positive)
    if width <= 2 and follows < 0.1:
        problem = f"is lower for the class {classes.name(positive)!r} where that class is predicted"
        remedy = "it must be the score of the positive class, so check --positive or name another column"
    elif not scores.stated and follows < (0.9 if width <= 2 else 0.5):
        problem, remedy = "does not agree with the predicted labels", f"pass --{output} {names} to use it"
    else:
        return True
    if not can_do_without:
        raise InputError(f"{file}: {names!r:.80} {problem}; {remedy}")
    saved.warnings.append(f"{file}: {names!r:.80} was left out, since it {problem}; {remedy}")
    return False
