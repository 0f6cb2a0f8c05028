import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steelyard import InputError
from steelyard.files import read_table
from tests.files.cells import spelled


@pytest.fixture
def column(saved):
    def make(*cells, separator="\t", **options):
        lines = [f"id{separator}value", *(f"{at}{separator}{cell}" for at, cell in enumerate(cells))]
        return read_table(saved("\n".join(lines)), **options).column("value")

    return make


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", " 2.5 ", "+3", "1E-3", ".5", "\u22122"], [1, 2.5, 3, 0.001, 0.5, -2]),
        (["0,5", "1,234", "2", "1,5e-3"], [0.5, 1.234, 2, 0.0015]),
        (["1,234.5", "7"], [1234.5, 7]),
        (["1.234,5", "7"], [1234.5, 7]),
        (["1\xa0234,5", "7"], [1234.5, 7]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["0.1234567890123456789"], [0.1234567890123456789]),
    ],
)
def test_numbers_in_any_spelling(column, cells, numbers):
    assert column(*cells).numbers().tolist() == numbers


def test_a_comma_before_three_digits_is_settled_by_a_flag_or_by_semicolons(column):
    with pytest.raises(InputError, match=r"line 3, .*'1,234' may have .*decimal="):
        column("5", "1,234").numbers()
    assert column("1,234", decimal="comma").numbers().tolist() == [1.234]
    assert column("1,234", decimal="point").numbers().tolist() == [1234]
    assert column("1,234", separator=";").numbers().tolist() == [1.234]
    assert column("1.234", decimal="comma").numbers().tolist() == [1234]


@pytest.mark.parametrize("cell", ["NA", "nan", "inf", "#DIV/0!", "about 3", "1,2,3", "0x10", "1_000", "0,5", "1e999"])
def test_a_bad_number_is_named(column, cell):
    with pytest.raises(InputError) as raised:
        column("0.5", "0.25", cell, "0.75").numbers()
    assert f"table.csv, line 4, column 2 ('value'): {cell!r}" in str(raised.value)


@pytest.mark.parametrize("odd", ["007", "-0", "0x1F", "+7", "-07", "1e3"])
def test_ids_are_numbers_only_if_nothing_is_lost(column, odd):
    plain = [str(number) for number in range(-1, 150)]
    assert column(*plain).keys().to_pylist() == list(range(-1, 150))
    assert column(*plain, odd).keys().to_pylist() == [*plain, odd]


def test_infinity_where_it_is_allowed(column):
    assert column("-inf", "1").numbers(infinite=True).tolist() == [-np.inf, 1]


@pytest.mark.parametrize("convert", ["numbers", "labels"])
def test_an_empty_cell_is_an_error_and_not_a_row_to_drop(column, convert):
    with pytest.raises(InputError, match=r"line 3, column 2 .*an empty cell"):
        getattr(column("1", "", "0"), convert)()


def test_missing_labels_on_request(column):
    assert column("a", "", "b").labels(missing=True).codes.tolist() == [0, -1, 1]


def test_spellings_of_one_label(column):
    cells = column("1", "1.0", " 1 ", "1,0", "NA", "null", "café", "cafe\u0301", "a", "A")
    assert spelled(cells.labels()) == ["1", "1", "1", "1", "NA", "null", "café", "café", "a", "A"]
    assert cells.table.warnings == []


def test_labels_that_differ_in_case_are_one_class_with_a_warning(column):
    cells = column("Positive", "POSITIVE", "negative")
    assert cells.labels().names == ["Positive", "negative"]
    assert "'Positive' and 'POSITIVE'" in cells.table.warnings[0]


@pytest.mark.parametrize("late", ["10", "é", "b", '"0"'])
def test_a_longer_label_after_many_of_one_character(column, late):
    assert spelled(column(*"01" * 150, late, separator=",").labels()) == [*"01" * 150, late.strip('"')]


def test_many_classes_keep_their_codes(column):
    names = [f"class {at}" for at in range(300)]
    assert spelled(column(*names).labels()) == names


@pytest.mark.parametrize("cell", ["[0.25, 0.75]", "[0.25 0.75 ]", "0.25 0.75", "(2.5e-1,.75)"])
def test_lists_of_numbers_in_text(column, cell):
    assert column(cell, cell).vectors().tolist() == [[0.25, 0.75]] * 2


@pytest.mark.parametrize(
    ("cell", "problem"), [("[1]", "has 1 values where the first row has 2"), ("[1, x]", "holds a value that is not")]
)
def test_a_bad_list_is_named(column, cell, problem):
    with pytest.raises(InputError, match=f"line 4, .* {problem}"):
        column("[1, 2]", "[3, 4]", cell).vectors()


@pytest.mark.parametrize("cell", ['["B-X", "O"]', "['B-X', 'O']", "['B-X' 'O']", "B-X O", "[B-X, O]"])
def test_lists_of_words_in_text(column, cell):
    assert column(cell).lists() == [["B-X", "O"]]


def test_typed_columns(tmp_path):
    columns = {
        "kind": pa.DictionaryArray.from_arrays([2, 0], ["b", "unused", "a"]),
        "narrow": pa.array(np.array([0.1, 1], np.float32)),
        "flag": [True, False],
        "gap": [1.0, float("nan")],
        "big": [2**63 - 1, 2**63 - 2],
        "out": [{"probs": [0.25, 0.75]}, {"probs": [1.0, 0.0]}],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    assert sorted(table.column("kind").labels().names) == ["a", "b"]
    assert table.column("narrow").numbers().tolist() == [float(np.float32(0.1)), 1]
    assert spelled(table.column("flag").labels()) == ["true", "false"]
    assert spelled(table.column("big").labels()) == [str(2**63 - 1), str(2**63 - 2)]
    assert table.column("out.probs").vectors().tolist() == [[0.25, 0.75], [1, 0]]
    with pytest.raises(InputError, match=r"row 2, column 4 .*nan is not a label"):
        table.column("gap").labels()
