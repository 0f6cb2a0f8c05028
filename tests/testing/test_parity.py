import numpy as np
import pytest

import steelyard
from tests.parity.samples import noisy, rounded


def test_a_failure_gives_the_path_the_limit_and_the_worst_element():
    x, b, g = rounded()
    steelyard.testing.assert_parity({"h": [x]}, baseline={"h": [b]}, golden={"h": [g]})
    x[3, 4] = 7
    with pytest.raises(AssertionError, match=r"(?s)h\[0\].*max_ratio is .*limit 4.*worst \[3, 4\]: candidate 7, "):
        steelyard.testing.assert_parity({"h": [x]}, baseline={"h": [b]}, golden={"h": [g]})


def test_inconclusive_is_no_pass():
    x, _, g = noisy((32, 32), np.float16)
    with pytest.raises(AssertionError, match="inconclusive"):
        steelyard.testing.assert_parity(x, golden=g)


def test_a_warning_level_becomes_a_python_warning():
    x, b, g = noisy((32, 32), np.float16)
    with pytest.warns(UserWarning, match="output: past its warning level: rms_ratio"):
        steelyard.testing.assert_parity(x, baseline=b, golden=g, warn={"rms_ratio": 0.5})


def test_the_function_form():
    x, b, _ = rounded()
    steelyard.testing.assert_parity(lambda x: x * x, np.square, x)
    with pytest.raises(AssertionError, match="fail"):
        steelyard.testing.assert_parity(np.abs, np.square, x)
    with pytest.raises(steelyard.InputError, match="baseline="):
        steelyard.testing.assert_parity(x, b)
