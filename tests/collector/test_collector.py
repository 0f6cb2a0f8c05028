import collections
import dataclasses
import gc
import weakref
from multiprocessing.reduction import ForkingPickler

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import steelyard as sy
from tests.distributed.simulated import simulate

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Output:
    logits: object
    extra: object = None


def collect(*batches, ids=None, **options):
    collector = sy.Collector(**options)
    for batch, batch_ids in zip(batches, ids or [None] * len(batches), strict=True):
        collector.add(batch, batch_ids)
    return collector.gather()


def plain(value):
    """Python values in place of arrays, for comparing with ==."""
    if isinstance(value, dict):
        return {key: plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
def test_filler_is_not_data(make):
    result = collect(make([[True]]), make([[True, False]]))
    assert plain(result.to_list()) == [[True], [True, False]]
    assert result.padded().dtype == bool
    assert result.padded().sum() == 2
    assert result.mask().tolist() == [[True, False], [True, True]]


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
def test_lists_of_examples_lose_none(make):
    result = collect([make([1, 2]), make([3])], [make([4])])
    assert plain(result.to_list()) == [[1, 2], [3], [4]]
    assert result.padded().tolist() == [[1, 2], [3, -100], [4, -100]]


def test_mixed_fields_are_all_kept():
    result = collect({"x": torch.tensor([1, 2]), "text": ["a", None], "none": None, "loss": torch.tensor(0.5)})
    assert plain(result.to_list()) == [
        {"x": 1, "text": "a", "none": None, "loss": 0.5},
        {"x": 2, "text": None, "none": None, "loss": 0.5},
    ]
    assert plain(result.padded()) == {"x": [1, 2], "text": ["a", None], "none": None, "loss": [0.5, 0.5]}


def test_bfloat16_keeps_its_values_and_its_dtype():
    values = torch.tensor([[1.5, 131072]], dtype=torch.bfloat16)
    result = collect(values, values[:, :1])
    assert result.padded().dtype == ml_dtypes.bfloat16
    assert result.padded().tolist() == [[1.5, 131072], [1.5, -100]]
    assert torch.equal(result.to_list(framework="original")[0], values[0])
    assert result.padded(framework="original").dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"),
    [
        ("uint8", -100, "int16"),
        ("uint8", 0, "uint8"),
        ("uint64", -100, "int64"),
        ("int8", -1000, "int16"),
        ("int32", 0.5, "float64"),
        ("float8_e4m3fn", -100, "float32"),
        ("float16", -1e9, "float32"),
        ("float16", -np.inf, "float16"),
    ],
)
def test_a_dtype_widens_only_to_hold_its_filler(dtype, fill, expected):
    wide, narrow = np.ones((1, 2), dtype), np.ones((1, 1), dtype)
    padded = collect(wide, narrow).padded(fill)
    assert (padded.dtype, padded.tolist()) == (expected, [[1, 1], [1, fill]])
    assert collect(wide, wide).padded(fill).dtype == dtype


def test_integers_that_no_wider_dtype_holds_are_refused():
    result = collect(np.array([[2**63, 1]], np.uint64), np.array([[1]], np.uint64))
    with pytest.raises(sy.InputError, match="such as 0"):
        result.padded()
    assert result.padded(0).tolist() == [[2**63, 1], [1, 0]]


def test_containers_come_back_as_their_own_classes():
    key = ("a", 1)
    batch = Output(Pair(np.arange(2), (np.zeros((2, 1)), ())), collections.OrderedDict({key: ("u", "v"), 3: b"raw"}))
    result = collect(batch)
    for value in (result.to_list()[1], result.padded()):
        assert (type(value), type(value.logits), type(value.extra)) == (Output, Pair, collections.OrderedDict)
    assert plain(result.to_list()[1].logits) == (1, ([0.0], ()))
    assert result.to_list()[1].extra == {key: "v", 3: b"raw"}


def test_a_model_output_may_lack_a_field_in_some_batches():
    from transformers.modeling_outputs import SequenceClassifierOutput as Model

    hidden = (torch.zeros(2, 3, 4), torch.ones(2, 3, 4))
    result = collect(Model(logits=torch.eye(2), hidden_states=hidden), Model(torch.tensor(0.5), torch.ones(1, 2)))
    first, _, last = result.to_list()
    assert (type(first), list(first), list(last)) == (Model, ["logits", "hidden_states"], ["loss", "logits"])
    assert (first.loss, last.loss, first["hidden_states"][1].shape) == (None, 0.5, (3, 4))
    assert result.padded().loss.tolist() == [-100, -100, 0.5]
    assert result.padded().attentions is None


@pytest.mark.parametrize("budget", [0, 1 << 30])
def test_none_stands_for_any_type_before_or_after_it_is_known(budget):
    blank = {"box": None, "name": None, "n": [None], "tags": [[]]}
    full = {"box": {"xy": np.ones((1, 2), np.float32)}, "name": ["a"], "n": [3], "tags": [["B", None]]}
    result = collect(blank, full, dict(reversed(blank.items())), {**full, "n": [0.5]}, budget=budget)
    absent = {"box": None, "name": None, "n": None, "tags": []}
    there = {"box": {"xy": [1, 1]}, "name": "a", "n": 3, "tags": ["B", None]}
    assert plain(result.to_list()) == [absent, there, absent, {**there, "n": 0.5}]
    assert result.padded()["box"]["xy"].tolist() == [[-100, -100], [1, 1]] * 2
    assert result.padded()["tags"].tolist() == [[None, None], ["B", None]] * 2


def test_lists_of_records_with_empty_arrays_keep_their_shapes():
    found = [{"boxes": torch.zeros(0, 4), "spans": []}, {"boxes": torch.ones(3, 4), "spans": [{"at": (1, 2)}]}]
    first, second = collect(found).to_list()
    assert (first["boxes"].shape, second["boxes"].shape, second["spans"]) == ((0, 4), (3, 4), [{"at": (1, 2)}])
    assert collect(found).padded()["boxes"].shape == (2, 3, 4)


@pytest.mark.parametrize(
    ("batch", "ids", "expected"),
    [
        ([np.zeros((2, 1)), np.arange(2)], None, [[[0], 0], [[0], 1]]),
        ([np.arange(3), np.arange(3)], [0, 1, 2], [[0, 0], [1, 1], [2, 2]]),
        ([np.arange(3), np.arange(3)], [0, 1], [[0, 1, 2], [0, 1, 2]]),
        ([np.arange(2), ("a", "b")], None, [[0, "a"], [1, "b"]]),
        ((np.arange(2), np.arange(2)), None, [(0, 0), (1, 1)]),
        (sy.Collector.per_example([np.arange(2), np.arange(2)]), None, [[0, 1], [0, 1]]),
        ({"x": [np.arange(3)], "y": ["a"]}, None, [{"x": [0, 1, 2], "y": "a"}]),
        ({"x": np.arange(2), "text": (None, None)}, None, [{"x": 0, "text": None}, {"x": 1, "text": None}]),
        ([[1, 2], [3, 4]], None, [[1, 2], [3, 4]]),
        ([torch.tensor(1.0), None], None, [1, None]),
        ({"x": np.arange(1), "y": []}, None, [{"x": 0, "y": []}]),
        (torch.tensor(2.5), None, [2.5]),
        ("text", 7, ["text"]),
        (None, [1, 2], [None, None]),
        ({}, [1], [{}]),
        ([], None, []),
    ],
)
def test_a_list_is_read_as_the_only_thing_it_can_be(batch, ids, expected):
    assert plain(collect(batch, ids=[ids]).to_list()) == expected


@pytest.mark.parametrize("ids", [None, [0, 1]])
def test_a_list_that_could_be_either_is_refused_unless_earlier_batches_settle_it(ids):
    square = {"out": [np.arange(2), np.arange(2)]}
    with pytest.raises(sy.InputError, match="`out` is ambiguous"):
        collect(square, ids=[ids])
    result = collect({"out": [np.arange(3), np.arange(3)], "n": np.arange(3)}, {**square, "n": np.arange(2)})
    assert plain(result.to_list()[4]) == {"out": [1, 1], "n": 1}


@pytest.mark.parametrize(
    ("second", "ids", "words"),
    [
        ({"a": {"b": np.ones(1, np.float32)}}, [1], r"`a.b` is float64 with 0 axes .* but float32"),
        ({"a": {"b": np.ones((1, 2))}}, [1], r"`a.b` is float64 with 0 axes .* with 1 axis"),
        ({"a": {"b": ["x"]}}, [1], r"`a.b` .* but str"),
        ({"a": {}}, [1], "`a.b` is there in earlier batches but not in this one"),
        ({"a": (np.ones(1),)}, [1], "`a` is a dict .* but a tuple"),
        ({"a": {"b": np.ones(2)}}, [1], "`a.b` has 2 rows where the batch has 1"),
        ({"a": {"b": object()}}, [1], "`a.b` holds a value of type object"),
        ({"a": {"b": [1.0, "x"]}}, [1, 2], "`a.b` mixes"),
        ({"a": {"b": [[1.0], 1.0]}}, [1, 2], "`a.b` mixes"),
        ({"a": {"b": [2**70]}}, [1], "past 64 bits"),
        ({"a": {"b": np.ones(1)}}, None, "had integer ids and this one has no ids"),
        ({"a": {"b": np.ones(1)}}, ["x"], "has string ids"),
        ({"a": {"b": np.ones(1)}}, [1.5], "ids must be"),
        ({"a": {"b": np.ones(1)}}, [None], "ids must be"),
    ],
)
def test_a_bad_batch_is_refused_by_path_and_loses_nothing(second, ids, words):
    collector = sy.Collector()
    collector.add({"a": {"b": np.ones(1)}}, [0])
    with pytest.raises(sy.InputError, match=f"batch 2: .*{words}"):
        collector.add(second, ids)
    collector.add({"a": {"b": np.zeros(1)}}, [1])
    assert plain(collector.gather().padded()) == {"a": {"b": [1, 0]}}


@pytest.mark.parametrize("budget", [0, 20_000, 1 << 30])
def test_long_runs_of_like_batches_with_odd_ones_between_keep_their_order(budget):
    collector, expected = sy.Collector(budget=budget), []
    for step in range(40):
        rows = 0 if step == 20 else 1 + step % 3
        tokens = torch.full((rows, step % 5, 2), step)
        loss = None if step % 7 == 6 else torch.tensor(step / 2)
        batch = {"out": Pair(tokens.numpy() if step % 11 == 10 else tokens, None), "loss": loss}
        real = [step != 30] * rows
        collector.add(dict(reversed(batch.items())) if step % 9 == 8 else batch, mask=real if step > 25 else None)
        expected += [{"out": (plain(tokens[0]), None), "loss": plain(loss)} for keep in real if keep]
        tokens.zero_()
        if step == 4:
            for bad in ({"out": Pair(tokens.int(), None)}, {"out": Pair(tokens[0], None)}, {"loss": torch.ones(9)}):
                with pytest.raises(sy.InputError):
                    collector.add({**batch, **bad})
            with pytest.raises(sy.InputError, match="mask"):
                collector.add(batch, mask=[True] * 9)
            with pytest.raises(sy.InputError, match="ids"):
                collector.add(batch, range(rows))
    result = collector.gather()
    assert plain(result.to_list()) == expected
    rows = [item["out"][0] for item in expected]
    assert result.padded()["out"].left.tolist() == [row + [[-100, -100]] * (4 - len(row)) for row in rows]


def test_fields_of_different_lengths_are_refused_without_ids():
    with pytest.raises(sy.InputError, match="`text` has 1 rows where the batch has 2"):
        collect({"text": ["a"], "x": np.ones(2)})


def test_what_is_kept_is_a_copy_with_no_graph():
    source, ids = torch.ones(4, 3, requires_grad=True) * 2, np.arange(2)
    collector = sy.Collector()
    collector.add(source[:2].T[:2], ids)
    alive = weakref.ref(source)
    source.detach().zero_(), ids.fill(0)
    del source
    gc.collect()
    result = collector.gather()
    result.to_list()[0][:] = 7
    assert (alive(), result.padded().tolist()) == (None, [[2, 2], [2, 2]])


def test_a_second_epoch_is_never_taken_for_repeats():
    collector = sy.Collector()
    collector.add([1], [0])
    first = collector.gather()
    with pytest.raises(sy.InputError, match="reset"):
        collector.add([2], [0])
    with collector:
        collector.add([2], [0])
        assert (first.to_list(), collector.gather().to_list()) == ([1], [2])


def test_ids_give_the_order_and_masks_drop_filler():
    collector = sy.Collector()
    collector.add([1, 2, 3, 4], ["b", "é", "a", "b"], mask=torch.tensor([0, 1, 1, 1]))
    collector.add([5], np.array(["a"]))
    result = collector.gather(total=3)
    assert (result.to_list(), result.ids.tolist(), result.repeats) == ([3, 4, 2], ["a", "b", "é"], 1)


def test_a_total_that_is_not_met_names_what_is_missing():
    collector = sy.Collector()
    collector.add([0, 20], [0, 2])
    with pytest.raises(sy.InputError, match=r"total=4, but .* 2 distinct .* \[1, 3\]"):
        collector.gather(total=4)
    collector.add([10, 30], [1, 3])
    assert collector.gather(total=4).to_list() == [0, 10, 20, 30]


def test_an_empty_batch_gives_the_structure_but_binds_no_dtype():
    empty = {"x": np.zeros((0, 3))}
    assert collect(empty).padded()["x"].shape[0] == 0
    assert collect().to_list() == collect().padded().tolist() == []
    for budget in (0, 1 << 30):
        assert plain(collect(empty, {"x": np.arange(1)}, empty, budget=budget).to_list()) == [{"x": 0}]


def test_columns_and_tables_keep_their_gaps_and_their_integers():
    big = 2**62 + 1
    frame = pd.DataFrame({"n": pd.array([big, None], "Int64"), "s": ["a", None]}, index=[9, 4])
    result = collect(frame, pa.table({"n": [3], "s": ["c"]}), {"n": pd.Series([4]), "s": pa.array([None], pa.string())})
    assert plain(result.padded()) == {"n": [big, -100, 3, 4], "s": ["a", None, "c", None]}
    ragged = collect(pa.array([[1, 2], None, []], pa.list_(pa.int16())))
    assert (plain(ragged.to_list()), ragged.padded().dtype) == ([[1, 2], None, []], np.int16)


@st.composite
def datasets(draw):
    dtype = draw(st.sampled_from(["bool", "uint8", "int64", "float16", "float64", "complex64"]))
    ndim = draw(st.integers(0, 3))
    array = arrays.arrays(dtype, arrays.array_shapes(min_dims=ndim, max_dims=ndim, min_side=0, max_side=3))
    words = st.lists(st.none() | st.text(max_size=3), max_size=3)
    examples = draw(st.lists(st.fixed_dictionaries({"x": st.none() | array, "words": st.none() | words}), max_size=9))
    repeats = draw(st.lists(st.integers(0, len(examples) - 1), max_size=3)) if examples else []
    return examples, draw(st.permutations([*range(len(examples)), *repeats]))


@given(datasets(), st.integers(1, 3), st.integers(1, 4), st.sampled_from([0, 3000, 1 << 30]))
def test_any_sharding_batching_and_budget_gives_back_the_same_bytes(tmp_path, dataset, size, batch_size, budget):
    examples, stream = dataset

    def rank_main(rank, group):
        collector, mine = sy.Collector(group=group, budget=budget), stream[rank::size]
        for start in range(0, len(mine), batch_size):
            ids = mine[start : start + batch_size]
            collector.add({key: collector.per_example(examples[i][key] for i in ids) for key in ("x", "words")}, ids)
        return collector.gather(total=len(examples))

    def bits(array):
        return None if array is None else (array.dtype, array.shape, array.tobytes())

    for result in simulate(rank_main, size):
        assert [(bits(item["x"]), item["words"]) for item in result.to_list()] == [
            (bits(example["x"]), example["words"]) for example in examples
        ]
        assert result.repeats == len(stream) - len(examples)
    present = [(index, example["x"]) for index, example in enumerate(examples) if example["x"] is not None]
    if present:
        padded, mask = result.padded(0)["x"], result.mask()["x"]
        assert mask.sum() == sum(x.size for _, x in present)
        assert not padded[~mask].any()
        assert all(padded[(index, *map(slice, x.shape))].tobytes() == x.tobytes() for index, x in present)
    result.save(tmp_path / "out.parquet")
    saved = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [row["words"] for row in saved] == [example["words"] for example in examples]
    assert all(repr(saved[index]["x"]) == repr(x.tolist()) for index, x in present if x.dtype.kind != "c")


def test_parquet_opens_in_pandas_in_id_order_across_windows(tmp_path, monkeypatch):
    monkeypatch.setattr("steelyard.collector.parquet._WINDOW_BYTES", 100)
    order = np.random.default_rng(0).permutation(12).reshape(4, 3)
    batches = [{"id": list(map(str, ids)), "out": (torch.tensor(ids).bfloat16()[:, None], None)} for ids in order]
    collect(*batches, ids=list(order), budget=0).save(tmp_path / "out.parquet")
    frame = pd.read_parquet(tmp_path / "out.parquet")
    assert frame["_id"].tolist() == frame["id"].astype(int).tolist() == list(range(12))
    assert [plain(out) for out in frame["out"]] == [{"0": [index], "1": None} for index in range(12)]


@pytest.mark.parametrize("options", [{"budget": "1GB"}, {"timeout": 0}, {"spill_to": "no/such/folder"}])
def test_bad_options_are_refused(options):
    with pytest.raises(sy.InputError, match=next(iter(options))):
        sy.Collector(**options)


def test_a_new_collector_can_go_to_a_spawned_process():
    collector = ForkingPickler.loads(ForkingPickler.dumps(sy.Collector()))
    collector.add([1, 2])
    assert collector.gather().to_list() == [1, 2]


def test_parquet_is_not_saved_under_another_formats_name(tmp_path):
    with pytest.raises(sy.InputError, match=r"not \.csv; name a \.parquet file"):
        collect(np.arange(3)).save(tmp_path / "out.CSV")
    assert not list(tmp_path.iterdir())


def test_a_key_that_was_added_to_a_model_output_is_kept():
    from transformers.modeling_outputs import SequenceClassifierOutput

    output = SequenceClassifierOutput(logits=torch.ones(2, 3))
    output["gates"] = torch.tensor([4, 5])
    collector = sy.Collector()
    collector.add(output)
    result = collector.gather().padded()
    assert (type(result), list(result), result["gates"].tolist()) == (type(output), ["logits", "gates"], [4, 5])
