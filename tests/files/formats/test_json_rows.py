import pytest

from steelyard import InputError
from steelyard.files import read_table
from tests.files.cells import spelled

ALIKE = '{"id": "2020-01-01", "label": 1, "out": {"score": 0.5}}\n'


@pytest.fixture(params=[1, 150], ids=["python", "arrow"])
def after(request, saved):
    """A table of some like lines, a blank one, and then the given line; and that line's number."""
    return lambda line: (read_table(saved(ALIKE * request.param + "\n" + line, "a.jsonl")), request.param + 2)


def test_text_stays_text_and_nested_keys_are_columns(after):
    table, _ = after(ALIKE)
    assert set(table.column("id").texts()) == {"2020-01-01"}
    assert set(table.column("out.score").numbers()) == {0.5}


def test_types_may_differ_between_lines(after):
    table, _ = after('{"id": 123456789012345678901, "label": "1.0", "out": {"score": 1}, "more": 1}')
    assert table.column("id").texts()[-1] == "123456789012345678901"
    assert set(spelled(table.column("label").labels())) == {"1"}
    assert table.column("out.score").numbers()[-1] == 1


@pytest.mark.parametrize("line", ['{"id": "a"}', '{"id": "a", "label": null}', '{"label": NaN}'])
def test_a_missing_value_names_its_line(after, line):
    table, number = after(line)
    with pytest.raises(InputError, match=rf"line {number}, column 2 \('label'\)"):
        table.column("label").labels()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": "a", "label": 1', "not valid JSON"),
        ('{"label": 1, "label": 0}', "comes twice"),
        ("[1]", "is not an object"),
        ("null", "is not an object"),
    ],
)
def test_a_bad_line_is_named(after, line, message):
    with pytest.raises(InputError, match=rf"line (3|152)\b.*{message}"):
        after(line)


def test_a_plain_list_and_a_map_from_ids(saved):
    assert read_table(saved("[1, 0, 1]", "a.json")).column(1).texts() == ["1", "0", "1"]
    table = read_table(saved('{"q1": "yes", "q2": "no"}', "a.json"))
    assert (table.column("id").texts(), table.column("prediction").texts()) == (["q1", "q2"], ["yes", "no"])


def test_lists_of_unequal_length_are_refused(saved):
    table = read_table(saved('{"label": [1, 0], "pred": [1]}', "a.json"))
    table.column("label").labels()
    with pytest.raises(InputError, match=r"has 2 values and .* has 1"):
        table.column("pred").labels()
