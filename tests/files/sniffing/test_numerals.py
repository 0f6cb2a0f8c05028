import pytest

from steelyard import InputError
from steelyard.files import read_table
from steelyard.files.sniffing.numerals import is_number


@pytest.fixture
def numbers(saved):
    def read(*cells, separator="\t", beside="x", **options):
        lines = [f"value{separator}other", *(f"{cell}{separator}{beside}" for cell in cells)]
        return read_table(saved("\n".join(lines)), **options).column("value").numbers().tolist()

    return read


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["90.1%", "7%", "-0.7%", "100%"], [0.901, 0.07, -0.007, 1]),
        (["90,1 %", "0,7\xa0%", "1.234,5\u202f%"], [0.901, 0.007, 12.345]),
        (["50%", "0", "0.25", "1"], [0.5, 0, 0.25, 1]),
        (["$1,234.50", "-$5.00", "$-6", "7"], [1234.5, -5, -6, 7]),
        (["$1,234", "$567"], [1234, 567]),
        ([" $ 1,234.00 ", " $ (5.00)", "($6.00)", " $ -   "], [1234, -5, -6, 0]),
        (["1.234,50 €", "-5,00 €", "- 6,00 €", " -   € "], [1234.5, -5, -6, 0]),
        (["1,234.5", "(1,020.5)"], [1234.5, -1020.5]),
        (["R$ 1.234,50", "R$ 2,25"], [1234.5, 2.25]),
    ],
)
def test_percentages_and_money_are_the_nearest_floats(numbers, cells, expected):
    assert numbers(*cells) == expected
    assert is_number(cells[0])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$5", "6 €"], r"line 3, .*is not in \$"),
        (["50%", "85"], "line 3, .*has no % sign"),
        (["50%", "5%0"], "line 3, .*not a number"),
        (["50%", "%"], "line 3, .*not a number"),
        (["$5", "$5$"], "line 3, .*not a number"),
        (["(1,2)", "(3,4)"], "line 2, .*not a number"),
        (["5 €", "1.234 €"], "line 3, .*decimal="),
    ],
)
def test_units_that_leave_a_doubt_are_refused(numbers, cells, message):
    with pytest.raises(InputError, match=message):
        numbers(*cells)


def test_points_part_thousands_in_a_file_whose_other_columns_have_decimal_commas(numbers):
    assert numbers("1.234", "567", separator=";", beside="0,5") == [1234, 567]
    assert numbers("1.234 €", "567 €", separator=";") == [1234, 567]
    assert numbers("1.234.567", "1.000", separator=";") == [1234567, 1000]
    assert numbers("1.234", "0.5", separator=";", beside="0,5") == [1.234, 0.5]
    assert numbers("1.234", "567.000", separator=";") == [1.234, 567]
    assert numbers("1.234", "567", "2.5", separator=";") == [1.234, 567, 2.5]
    with pytest.raises(InputError, match="decimal="):
        numbers("1.234", "567", separator=";")
    with pytest.raises(InputError, match="decimal="):
        numbers("1.234", "567", beside="0,5")
    assert numbers("1.234", beside="0,5", decimal="point") == [1.234]
