"""Column names: how they are compared, and the usual ones for each role."""

from __future__ import annotations

import re
import unicodedata

_GAPS = re.compile(r"[\s_\-.\ufeff]+")
_ID = re.compile(r"(?i:(?:.*[\W_])?(?:id|key|uuid|guid))|.*[a-z](?:Id|ID)")
_ROW_NUMBER = re.compile(r"(unnamed:\d+|index|indexlevel0|row|rownumber)?")


def name_key(name: str) -> str:
    """Return a name without its case, spaces, hyphens, points and underscores.

    >>> name_key(" Gold Label") == name_key("gold_label")
    True
    """
    return _GAPS.sub("", unicodedata.normalize("NFKC", name).casefold())


def _keys(names: str) -> frozenset[str]:
    return frozenset(map(name_key, names.split()))


USUAL_NAMES = {
    "target": _keys(
        "target targets label labels gold gold_label gold_labels gold_tags truth ground_truth true true_label "
        "true_labels true_class true_value y y_true y_test actual actual_label actual_class actual_value observed "
        "reference references expected label_id label_ids ner_tags tags gt relevance"
    ),
    "preds": _keys(
        "pred preds prediction predictions predicted predicted_label predicted_labels predicted_class predicted_value "
        "predicted_tags pred_label pred_labels pred_class pred_tags y_pred y_hat hypothesis predict pred_text "
        "predicted_text prediction_text"
    ),
    "scores": _keys("score scores y_score y_scores"),
    "probs": _keys("prob probs proba probas probability probabilities y_prob y_proba pred_prob predicted_probability"),
    "logits": _keys("logit logits"),
    "values": _keys("value values"),
    "bytes": _keys("bytes n_bytes num_bytes byte_count"),
    "ids": _keys("id ids idx index uid guid example_id sample_id row_id"),
    "query": _keys("query query_id qid"),
    "text": _keys("text sentence input inputs tokens words"),
}
HEADER_WORDS = frozenset().union(*USUAL_NAMES.values(), _keys("weight sentence1 sentence2 premise question")) - {
    "true",  # these two are labels as often as they are names
    "y",
}


def is_usual_name(name: str, *roles: str) -> bool:
    """Return whether a column's name is a usual one for any of these roles."""
    key = name_key(name)
    return any(key in USUAL_NAMES.get(role, ()) for role in roles)


def is_id_name(name: str) -> bool:
    """Return whether a column is named as ids are, such as `id`, `customer_id` or `PassengerId`."""
    return is_usual_name(name, "ids") or _ID.fullmatch(name) is not None


def is_row_number_name(name: str) -> bool:
    """Return whether a column is named as pandas, R and GLUE name the numbers of a file's rows."""
    return _ROW_NUMBER.fullmatch(name_key(name)) is not None
