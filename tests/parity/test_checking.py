"""The rules that hold under every policy, and the kinds of input."""

import dataclasses
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

from steelyard import InputError, parity
from tests.parity.samples import POLICIES, rounded
from tests.parity.test_measuring import LARGE, check

NAN, INF = np.nan, np.inf
every_policy = pytest.mark.parametrize("options", [*({"policy": name} for name in POLICIES), {"atol": 0.01}], ids=str)


def verdicts(result):
    return {tensor.name: tensor.verdict for tensor in result.tensors}


@every_policy
def test_a_mismatch_fails_and_the_other_tensors_are_still_judged(options):
    x, b, g = rounded()
    result = check(
        {"shape": x[:, None], "dtype": x.astype(np.float32), "extra": x, "list": [x], "fine": x},
        {"shape": b, "dtype": b, "absent": b, "list": [b, b], "fine": b},
        {"shape": g, "dtype": g, "absent": g, "list": [g, g], "fine": g},
        **options,
    )
    failed = dict.fromkeys(["shape", "dtype", "extra", "absent", "list[1]"], "fail")
    assert verdicts(result) == failed | {"list[0]": "pass", "fine": "pass"}
    assert result.verdict == "fail"
    assert not result
    assert "missing from the candidate" in result["absent"].reasons[0]
    assert "[32, 1, 64]" in result["shape"].reasons[0]


def test_tensors_are_excluded_by_name_container_or_pattern():
    x, b, g = rounded()
    candidate = {"out": [x, x], "cache": {"k": object()}, "debug_1": x}
    result = check(candidate, {"out": [b]}, {"out": [g]}, exclude=["out[1]", "cache", "debug*", "typo"])
    assert verdicts(result) == {"out[0]": "pass"}
    assert "'typo'" in result.warnings[0]
    with pytest.raises(InputError, match="every tensor is excluded"):
        check(x, b, g, exclude="*")
    with pytest.raises(InputError, match=r"cache.k of the candidate is a object"):
        check(candidate, candidate, candidate)


@every_policy
def test_empty_passes_and_says_so(options):
    (tensor,) = check(*rounded((0, 3)), **options).tensors
    assert (tensor.verdict, tensor.reasons) == ("pass", ("empty on every side",))
    assert "none on any side" in str(check([], [], [], **options))


@every_policy
@pytest.mark.parametrize("shape", [(32, 64), LARGE])
@pytest.mark.parametrize(
    ("candidate", "baseline", "golden", "verdict"),
    [
        (NAN, 1, 1, "fail"),
        (INF, 1, 1, "fail"),
        (INF, INF, 1, "fail"),
        (INF, 65504, 65519, "fail"),
        (NAN, NAN, NAN, "pass"),
        (-INF, -INF, -INF, "pass"),
        (INF, INF, 1e6, "pass"),
        (INF, INF, 65520, "pass"),
        (NAN, 1, NAN, "pass"),
        (1, NAN, NAN, "fail"),
        (INF, -INF, -INF, "fail"),
        (NAN, INF, INF, "fail"),
        (65504, INF, 1e6, "fail"),
        (1, 1, NAN, "inconclusive"),
        (1, NAN, INF, "inconclusive"),
        (1, NAN, 1, "inconclusive"),
        (1, INF, 1, "inconclusive"),
    ],
)
def test_values_that_are_not_finite(options, shape, candidate, baseline, golden, verdict):
    sides = rounded(shape)
    for side, value in zip(sides, (candidate, baseline, golden), strict=True):
        side[-2, 5] = value
    (tensor,) = check(*sides, **options).tensors
    assert tensor.verdict == verdict
    assert verdict == "pass" or f"[{shape[0] - 2}, 5]" in tensor.reasons[0]


@every_policy
def test_the_finite_rest_is_still_judged(options):
    x, b, g = rounded()
    x[0, 0] = b[0, 0] = g[0, 0] = NAN
    assert check(x * 2, b, g, **options).verdict == "fail"
    b[1, 1] = INF
    assert check(x * 2, b, g, **options).verdict == "fail"
    assert check(x[0, :1], b[0, :1], g[0, :1], **options).verdict == "inconclusive"
    assert check([x, x], [b, x], [g, g], **options).verdict == "inconclusive"
    assert check([x, x * 2], [b, x], [g, g], **options).verdict == "fail"


def test_a_baseline_that_is_all_nan_cannot_fail_a_sound_candidate():
    x, b, g = rounded()
    assert check(x * np.float16(1.003), b * np.float16(NAN), g).verdict == "inconclusive"
    assert check(x * 2, b * np.float16(NAN), g).verdict == "fail"


@every_policy
@pytest.mark.parametrize(
    "values", [np.array([True, False]), np.uint8([3, 255]), np.int64([5, 2**62 + 1]), np.uint64([1, 2**64 - 1])]
)
def test_integers_and_booleans_must_be_equal(options, values):
    other = values ^ np.array([0, 1], values.dtype)
    assert check(values, values, values, **options).verdict == "pass"
    assert "first at [1]" in check(other, values, values, **options).tensors[0].reasons[0]
    assert check(other, values, values, **options).verdict == "fail"
    assert parity.check(other, golden=values, **options).verdict == "fail"
    assert check(other, values, values, **options, max_integer_difference=1).verdict == "pass"


def test_an_integer_difference_does_not_wrap():
    low, high = np.int8([-128]), np.int8([127])
    assert check(low, high, high, max_integer_difference=254).verdict == "fail"
    assert check(low, high, high, atol=255).verdict == "pass"


def test_no_golden_is_an_error_that_says_how_to_make_one():
    x, b, _ = rounded()
    for options in ({"baseline": b}, {}, {"atol": 1}):
        with pytest.raises(InputError, match=r"no golden.*float64.*atol"):
            parity.check(x, **options)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("dtype", "drift"), [(np.float16, 1.005), (np.float32, 1.0003)])
def test_without_a_baseline_only_a_gross_error_fails(policy, dtype, drift):
    x, _, g = rounded(dtype=dtype)
    hole = np.where(g == g.max(), 0, x)
    found = [parity.check(each, golden=g, policy=policy).verdict for each in (x, x * drift, x * 1.1, hole)]
    assert found == ["pass", "inconclusive", "fail", "fail"]


def test_a_golden_coarser_than_the_candidate_settles_nothing():
    half, _, golden = rounded()
    assert (
        check(golden.astype(np.float32) + np.float32(1e-5), golden.astype(np.float32), half).verdict == "inconclusive"
    )


@pytest.mark.parametrize(
    "name", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64", "complex128"]
)
def test_every_dtype_from_torch_strided_and_with_a_graph(name):
    torch.manual_seed(0)
    golden = torch.randn(20, 30, dtype=torch.complex128 if "complex" in name else torch.float64, requires_grad=True).T
    sound, wrong = (
        values.to(getattr(torch, name)) for values in (golden, golden.conj() if "complex" in name else 1.5 * golden)
    )
    assert check(sound, sound.clone(), golden).verdict == "pass"
    assert parity.check(sound, golden=golden.detach().numpy()).verdict == "pass"
    assert check(wrong, sound, golden).verdict == "fail"


def test_float8_may_saturate_or_give_nan_where_the_golden_is_too_large():
    values = np.float32([1, 448, NAN]).astype(ml_dtypes.float8_e4m3fn)
    assert parity.check(values, golden=[1.0, 1000.0, 1000.0]).verdict == "pass"
    assert parity.check(values, golden=[1.0, -1000.0, 1000.0]).verdict == "fail"


def test_any_nesting_scalars_lists_and_sparse_tensors():
    @dataclasses.dataclass
    class Output:
        hidden: tuple
        loss: object
        rest: dict

    def build(values, loss):
        return Output(
            (values, None), loss, {"a.b": [[1, 2], [3, 4]], "a": {"b": "text"}, "s": torch.eye(3).to_sparse()}
        )

    x, b, g = rounded()
    result = check(build(x, np.float16(0.3)), build(b, np.float16(0.25)), build(g, 0.25))
    assert verdicts(result) == {
        "hidden[0]": "pass",
        "loss": "fail",
        "rest.a.b": "pass",
        "rest.a.b'": "pass",
        "rest.s": "pass",
    }


@pytest.mark.heavy
def test_frameworks_can_be_mixed():
    import jax.numpy as jnp
    import paddle

    x, _, g = rounded(dtype=ml_dtypes.bfloat16)
    candidate = paddle.to_tensor(x.astype(np.float32)).astype("bfloat16")
    assert check(candidate, jnp.asarray(x), torch.from_numpy(g)).tensors[0].reasons == ("equal to the baseline",)


def test_no_framework_is_loaded():
    code = "import sys, steelyard as sy; sy.parity.check([1.0], golden=[1.0]); "
    code += "print({'torch', 'jax', 'paddle'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(("factor", "words"), [(0.9995, "toward zero, by 0.05%"), (2, "away from zero, by 100%")])
def test_a_wrong_scale_is_named(factor, words):
    x, b, g = rounded(dtype=np.float32)
    assert words in str(parity.check(x * np.float32(factor), baseline=b, golden=g))
    x[3] = 0
    assert "lean" not in str(parity.check(x, baseline=b, golden=g))


def test_swapped_sides_are_suspected():
    x, b, g = rounded()
    assert "not swapped" in str(parity.check(g, golden=x))
    assert "not swapped" not in str(parity.check(x + 1, baseline=b, golden=g))


def test_a_result_lists_its_names_and_text_is_no_baseline_of_numbers():
    result = parity.check({"w": 1.0}, baseline={"w": "1.0"}, golden={"w": 1.0})
    assert (list(result), "w" in result, "v" in result) == (["w"], True, False)
    assert "dtypes differ" in result["w"].reasons[0]


@pytest.mark.parametrize(("candidate", "golden"), [(NAN, 1), (INF, 1), (2, NAN)])
def test_a_candidate_that_differs_where_values_are_left_out_does_not_equal_the_baseline(candidate, golden):
    x, b, g = rounded()
    x[0, 0], b[0, 0], g[0, 0] = candidate, 1, golden
    (tensor,) = check(x, b, g).tensors
    assert not tensor.measures.equals_baseline
    assert "equal to the baseline" not in tensor.reasons
    x[0, 0] = b[0, 0] = g[0, 0] = NAN
    assert check(x, b, g).tensors[0].reasons == ("equal to the baseline",)


def test_complex_long_doubles_keep_their_imaginary_parts():
    golden = np.array([1 + 1j, 2], np.clongdouble)
    assert parity.check(golden, golden=golden).verdict == "pass"
    assert parity.check(golden.real.astype(np.clongdouble), golden=golden).verdict == "fail"
