"""The losses of a question's choices, with one pass over its prompt where the model is proved to allow that.

The prompt and the choices are packed into one sequence, as a tree. Each token is given the position that it would have
with its choice alone, and a mask lets it see only its ancestors. Choices that begin alike share those tokens too.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import require
from steelyard.models import hub
from steelyard.models.protocol import Arrays, Model, ModelInfo
from steelyard.runner.batching import make_batches
from steelyard.text.causality import ordinary_tokens
from steelyard.text.losses import Logits, logits_at
from steelyard.text.tokens import pad

_WIDEST = 8192  # A mask grows with the square of the width.
_POSITIONS_AT_ONCE = 128
_TRIAL_PROMPT, _TRIAL_FIRST, _TRIAL_SECOND = 4, 12, 8
_WIDTHS: weakref.WeakKeyDictionary[Model, int] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Question:
    """A prompt's tokens, and the tokens that each choice adds to them."""

    prompt: Sequence[int]
    choices: Sequence[Sequence[int]]

    @property
    def longest(self) -> int:
        """The most tokens that the model reads for one choice. A choice's last token is only predicted."""
        return len(self.prompt) + max(map(len, self.choices)) - 1

    @property
    def largest_id(self) -> int:
        """The highest id of any of its tokens."""
        return max(map(max, [self.prompt, *self.choices]))

    def apart(self, limit: int) -> list[Question]:
        """Return a question for each choice. Its prompt loses its start if the model would read more than `limit`."""
        return [Question(self.prompt[-(limit + 1 - len(choice)) :], [choice]) for choice in self.choices]


class Tree:
    """A question as one sequence.

    Attributes:
        ids: the prompt, and then the tokens of the choices, each after its parent.
        parents: for each token after the prompt, the place of the one before it in its choice.
        predictors: for each choice, the place whose output predicts each of its tokens.
    """

    def __init__(self, question: Question) -> None:
        self.question, self.ids = question, list(question.prompt)
        self.parents: dict[int, int] = {}
        self.predictors: list[list[int]] = []
        children: dict[tuple[int, int], int] = {}
        for choice in question.choices:
            path = [len(question.prompt) - 1]
            for token in choice[:-1]:
                if (path[-1], token) not in children:
                    children[path[-1], token] = len(self.ids)
                    self.parents[len(self.ids)] = path[-1]
                    self.ids.append(token)
                path.append(children[path[-1], token])
            self.predictors.append(path)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def branches(self) -> bool:
        """Whether it needs a mask of its own. Choices of one token each do not, so any model shares their prompt."""
        return len(self) > self.question.longest


def choice_losses(model: Model, questions: Sequence[Question], limit: int, budget: int) -> list[list[float]]:
    """Return minus the log-likelihood of each choice of each question.

    The model reads no more than `limit` tokens in a sequence, nor `budget` in a batch of several.
    """
    if model.info.is_server:
        return _served_losses(model, questions, limit)
    trees, owners = [], []
    for number, question in enumerate(questions):
        tree = Tree(question)
        whole = len(tree) <= limit and (not tree.branches or len(tree) <= _widest_tree(model))
        own = [tree] if whole else list(map(Tree, question.apart(limit)))
        trees += own
        owners += [number] * len(own)
    widths = np.array(list(map(len, trees)))
    # A plain sequence may share a batch with trees, unless it is too long for their kind of mask.
    too_wide = widths > (_widest_tree(model) if any(tree.branches for tree in trees) else 0)
    found: dict[int, list[Array]] = {}
    for batch in make_batches(widths, too_wide, budget):
        together = [trees[index] for index in batch]
        found |= dict(zip(batch.tolist(), _losses(model, together, _inputs(together)), strict=True))
    losses: list[list[float]] = [[] for _ in questions]
    for index, owner in enumerate(owners):
        losses[owner] += map(math.fsum, found[index])
    return losses


def _served_losses(server: Model, questions: Sequence[Question], limit: int) -> list[list[float]]:
    """Return the same for a server, which reads each choice after its own copy of the prompt."""
    apart = [each for question in questions for each in question.apart(limit)]
    sequences = [np.array([*each.prompt, *each.choices[0]]) for each in apart]
    losses = iter(-server.top_tokens(sequences, [len(each.prompt) for each in apart]).of_targets)
    return [[math.fsum(itertools.islice(losses, len(choice))) for choice in each.choices] for each in questions]


def _inputs(trees: Sequence[Tree]) -> Arrays:
    """Return the model's inputs for some trees, padded on the right."""
    widths = np.array(list(map(len, trees)))
    ids = pad(np.concatenate([tree.ids for tree in trees]), widths, 0)
    if not any(tree.branches for tree in trees):
        return {"input_ids": ids, "attention_mask": pad(np.ones(1, np.int64), widths, 0)}
    visible = np.tile(np.tri(ids.shape[1], dtype=bool), (len(trees), 1, 1))
    for seen, tree in zip(visible, trees, strict=True):
        for place, parent in tree.parents.items():
            seen[place, :place] = seen[parent, :place]
    return {"input_ids": ids, "attention_mask": _as_mask(visible), "position_ids": visible.sum(axis=2) - 1}


def _as_mask(visible: Array) -> Array:
    """Return the mask that attention adds to its scores, with an axis for the heads."""
    return np.where(visible, np.float32(0), np.float32(-np.inf))[:, None]


def _losses(model: Model, trees: Sequence[Tree], arrays: Arrays) -> list[list[Array]]:
    """Return the loss of each token of each choice of each tree."""
    width = arrays["input_ids"].shape[1]
    places = [row * width + place for row, tree in enumerate(trees) for path in tree.predictors for place in path]
    choices = [choice for tree in trees for choice in tree.question.choices]
    predicting = np.isin(np.arange(len(trees) * width), places).reshape(len(trees), width)
    rows = np.unique(places, return_inverse=True)[1]
    losses = _target_losses(logits_at(model, arrays, predicting), np.concatenate(choices), rows)
    of_choices = iter(np.split(losses, np.cumsum(list(map(len, choices)))))
    return [[next(of_choices) for _ in tree.predictors] for tree in trees]


def _target_losses(logits: Logits, targets: Array, rows: Array) -> Array:
    """Return the loss of each target, given the row of the logits that predicts it.

    Whole rows go through torch's `log_softmax`, as in lm-evaluation-harness. Its sum in float32 is off by about 1e-5 a
    token, always in one direction, so the more exact sum of the task `lm` would part from the harness on long choices.
    """
    losses = np.empty(len(targets))
    with require("torch", "text").inference_mode():
        for first in range(0, rows.max() + 1, _POSITIONS_AT_ONCE):
            end = first + _POSITIONS_AT_ONCE
            own, block = (first <= rows) & (rows < end), logits.at(slice(first, end)).block(0, logits.width)
            losses[own] = -block.log_softmax(dim=1)[rows[own] - first, targets[own]].cpu().numpy()
    return losses


def _widest_tree(model: Model) -> int:
    """Return the most tokens that a branching tree may have for this model, which is 0 if it cannot take one."""
    if model not in _WIDTHS:
        width = _attention_span(model.info)
        allowed = width >= _TRIAL_PROMPT + _TRIAL_FIRST + _TRIAL_SECOND and _passes_trial(model)
        _WIDTHS[model] = width if allowed else 0
    return _WIDTHS[model]


def _attention_span(info: ModelInfo) -> int:
    """Return how far back all of a model's layers see, or 0 if its attention is not known to take a mask of pairs."""
    # Flash attention would misread such a mask on the GPU, and transformers has no public name for the kind in use.
    if info.input_shapes is not None or getattr(info.config, "_attn_implementation", None) not in ("eager", "sdpa"):
        return 0
    # A model replaces these limits with the mask that it is given, or counts them in places of the sequence.
    spans = [_WIDEST, *hub.attention_windows(info.config)]
    positions = getattr(info.config, "max_position_embeddings", None)
    return min([*spans, positions] if type(positions) is int and positions > 0 else spans)


def _passes_trial(model: Model) -> bool:
    """Return whether a choice that is packed behind another has the losses that it has alone.

    The difference must be far less than either wrong positions or a plain causal mask would make. So a model fails if
    it takes its positions from the order of the sequence, as with ALiBi, or carries a state along it.
    """
    tokens = np.random.default_rng(0).choice(ordinary_tokens(model.info), _TRIAL_PROMPT + _TRIAL_FIRST + _TRIAL_SECOND)
    prompt, first, second = (part.tolist() for part in np.split(tokens, [_TRIAL_PROMPT, -_TRIAL_SECOND]))
    packed, alone = [Tree(Question(prompt, [first, second]))] * 3, [Tree(Question(prompt, [second]))]
    arrays, width = _inputs(packed), len(packed[0])
    arrays["position_ids"][1] = np.arange(width)
    arrays["attention_mask"][2] = _as_mask(np.tri(width, dtype=bool)[None])[0]
    try:
        right, misplaced, unmasked = (losses[1] for losses in _losses(model, packed, arrays))
    except MemoryError:
        raise
    except Exception:  # Models that cannot take such a mask raise many kinds.
        return False
    [[expected]] = _losses(model, alone, _inputs(alone))
    error, *effects = (np.abs(other - right).max() for other in (expected, misplaced, unmasked))
    return bool(error < min(effects) * (2.0**-3 if model.info.low_precision else 2.0**-9))
