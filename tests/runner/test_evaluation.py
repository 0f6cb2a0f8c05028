import numpy as np
import pytest

import steelyard as sy
from tests.text import tiny

COLUMNS = {"text": tiny.sentences(6), "label": [0, 1] * 3}


def test_the_out_folder_has_its_page(tmp_path):
    sy.text.evaluate(tiny.saved(), {"dev": COLUMNS}, workers=1, out=str(tmp_path))
    assert "dev: 6 examples" in (tmp_path / "report.html").read_text()


def test_another_tasks_options_may_be_left_unset():
    options = {"task": "regression", "label_map": {}, "start_token": False, "stride": None, "interval": 0}
    assert sy.text.evaluate(tiny.saved(labels=1), {"dev": COLUMNS}, workers=1, **options).sets["dev"].examples == 6


def test_the_commands_options_are_keywords(tmp_path):
    (tmp_path / "dev.txt").write_text("text|1\nthe dog|0\nthe cat|1\n")
    options = {"separator": "|", "header": False, "text": 1, "target": 2, "interval": 0, "limit": np.int64(2)}
    run = sy.text.evaluate(tiny.saved(), tmp_path / "dev.txt", workers=1, **options)
    assert run.predictions["dev"]["text"].to_pylist() == ["text", "the dog"]
    assert not run.sets["dev"].intervals


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (COLUMNS, {}, "give a dict of columns as one set"),
        ({"dev": COLUMNS}, {"max_length": "128"}, "max_length= must be a whole number"),
        ({"dev": COLUMNS}, {"interval": "95%"}, "interval='95%' is not a confidence level"),
        ({"dev": COLUMNS}, {"batch_size": 8}, "did you mean 'batch_tokens'"),
        ({"dev": COLUMNS}, {"stride": 4}, "stride= has no meaning for task='classification'"),
        ({"dev": COLUMNS}, {"task": "regression", "label_map": "a=b"}, "label_map= has no meaning"),
    ],
)
def test_slips_are_refused(data, options, message):
    with pytest.raises(sy.InputError, match=message):
        sy.text.evaluate(tiny.saved(), data, workers=1, **options)
