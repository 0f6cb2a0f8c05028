import collections

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import steelyard as sy
from steelyard import nested
from tests.collector.test_collector import Output, Pair, plain


@pytest.fixture(scope="module")
def theirs():
    from transformers import trainer_pt_utils

    return trainer_pt_utils


def assert_same(ours, expected):
    assert type(ours) is type(expected)
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)


@given(st.lists(st.integers(1, 4), min_size=4, max_size=4), st.sampled_from([-100, 0]), st.booleans())
def test_results_equal_those_of_transformers_where_those_are_right(theirs, sizes, fill, as_numpy):
    def batch(rows, width):
        inner = collections.OrderedDict(ids=torch.randint(9, (rows, width)), loss=torch.rand(()))
        return torch.rand(rows, width, 2), [torch.arange(rows), inner]

    old, new = batch(*sizes[:2]), batch(*sizes[2:])
    assert_same(nested.nested_numpify(old), theirs.nested_numpify(old))
    name = "torch_pad_and_concatenate"
    if as_numpy:
        old, new, name = theirs.nested_numpify(old), theirs.nested_numpify(new), "numpy_pad_and_concatenate"
    joined = theirs.nested_concat(old, new, padding_index=fill)
    assert_same(nested.nested_concat(old, new, padding_index=fill), joined)
    assert_same(nested.nested_truncate(joined, 2), theirs.nested_truncate(joined, 2))
    assert_same(getattr(nested, name)(old[0], new[0], fill), getattr(theirs, name)(old[0], new[0], fill))


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_padding_is_right_where_theirs_is_not(make):
    def join(first, second):
        return nested.pad_and_concatenate(make(first), make(second)).tolist()

    assert join([[True]], [[True, False]]) == [[True, False], [True, False]]
    assert join(np.uint8([[156]]), np.uint8([[1, 2]])) == [[156, -100], [1, 2]]
    assert join([[1]], [[0.5, 1.5]]) == [[1, -100], [0.5, 1.5]]
    assert join([[[1, 2]]], [[[3], [4]]]) == [[[1, 2], [-100, -100]], [[3, -100], [4, -100]]]
    assert join([], [[1, 2]]) == [[1, 2]]
    with pytest.raises(sy.InputError, match="no dtype holds"):
        join(np.uint64([[2**63]]), np.uint64([[1, 2]]))


def test_torch_keeps_its_device_dtype_and_graph():
    short, long = (torch.ones(1, width, dtype=torch.bfloat16, requires_grad=True) for width in (1, 2))
    joined = nested.nested_concat({"x": short}, {"x": long})["x"]
    assert (joined.dtype, joined.requires_grad) == (torch.bfloat16, True)
    assert not nested.nested_detach(Output(Pair(joined, "name"))).logits.left.requires_grad
    assert nested.pad_and_concatenate(short.to("meta"), long.to("meta")).is_meta


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_numpify_widens_narrow_floats(dtype):
    array = nested.nested_numpify([torch.tensor([1.5, 32768], dtype=dtype, requires_grad=True), None])[0]
    assert (array.dtype, array.tolist()) == (np.float32, [1.5, 32768])


def test_plain_values_and_columns_are_examples():
    old = {"tokens": [[1, 2], [3]], "text": ("a", "b"), "none": None, "n": pd.Series([1, 2], index=[5, 0])}
    new = {"text": ("c",), "tokens": [[4]], "none": None, "n": pa.array([3])}
    joined = nested.nested_concat(nested.nested_concat(None, old), new)
    assert plain(joined) == {"tokens": [[1, 2], [3], [4]], "text": ("a", "b", "c"), "none": None, "n": [1, 2, 3]}
    cut = nested.nested_truncate({**old, "name": "whole", "loss": torch.tensor(0.5)}, 1)
    assert plain(cut) == {"tokens": [[1, 2]], "text": ("a",), "none": None, "n": [1], "name": "whole", "loss": 0.5}


def test_a_model_output_stays_one():
    from transformers.modeling_outputs import SequenceClassifierOutput as Model

    first = Model(logits=torch.ones(1, 2))
    joined = nested.nested_concat(first, first)
    assert (type(joined), list(joined), joined.logits.shape, first.logits.shape) == (Model, ["logits"], (2, 2), (1, 2))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ([np.ones(2), np.ones(1)], [np.ones(1)], r"`\[1\]` is in only one"),
        ({"a": np.ones(1)}, {"a": np.ones(1), "b": np.ones(1)}, "`b` is in only one"),
        ({"a": np.ones(1)}, {"a": None}, "`a`: cannot join ndarray and None"),
        ({"a": np.ones(1)}, {"a": np.ones((1, 1))}, "`a`: .* same number of axes"),
        ({"a": np.ones(1)}, {"a": np.array(["x"])}, "`a`: .* text"),
    ],
)
def test_what_would_lose_data_is_refused_by_path(old, new, words):
    with pytest.raises(sy.InputError, match=words):
        nested.nested_concat(old, new)


def test_without_a_group_distributed_concat_returns_its_input_cut_to_the_total():
    value = {"x": torch.arange(4)}
    assert nested.distributed_concat(value) is value
    assert plain(nested.distributed_concat(value, num_total_examples=3)) == {"x": [0, 1, 2]}


def images(*counts):
    return [{"boxes": torch.ones(count, 4), "scores": torch.ones(count)} for count in counts]


def box_counts(records):
    return [len(record["boxes"]) for record in records]


@pytest.mark.parametrize(("old", "new"), [((1, 3), (2, 2)), ((2, 2), (0, 3)), ((2, 2), (2,)), ((), (2, 2))])
def test_one_dict_an_image_is_joined_as_examples(old, new):
    assert box_counts(nested.nested_concat(images(*old), images(*new))) == [*old, *new]


def test_dicts_of_images_are_cut_by_image_and_keep_their_meaning_through_numpify():
    assert box_counts(nested.nested_truncate(images(1, 3, 5), 2)) == [1, 3]
    marked = nested.nested_numpify(sy.Collector.per_example(images(2, 2)))
    assert box_counts(nested.nested_truncate(nested.nested_concat(marked, marked), 3)) == [2, 2, 2]


def test_the_arrays_beside_a_list_of_dicts_show_what_it_holds():
    batch = {"logits": torch.ones(3, 5), "layers": images(3, 3), "images": images(2, 2, 2)}
    joined = nested.nested_concat(batch, batch)
    assert (box_counts(joined["layers"]), box_counts(joined["images"])) == ([6, 6], [2] * 6)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (images(2, 2), images(2, 2)),
        (images(1), images(3)),
        (tuple(images(1, 3)), tuple(images(2, 2))),
        ([np.ones((1, 4)), np.ones((3, 4))], [np.ones((2, 4)), np.ones((2, 4))]),
    ],
)
def test_a_list_that_may_hold_examples_is_never_fused(old, new):
    with pytest.raises(sy.InputError, match=r"`found` could hold one item an example.*per_example"):
        nested.nested_concat({"found": old}, {"found": new})


def test_the_collector_keeps_one_dict_an_image_apart_too():
    collector = sy.Collector()
    with pytest.raises(sy.InputError, match="ambiguous"):
        collector.add(images(2, 2))
    for counts in ((1, 3), (2, 2)):
        collector.add(images(*counts))
    assert box_counts(collector.gather().to_list()) == [1, 3, 2, 2]
