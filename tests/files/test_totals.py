import pytest

from steelyard.files import read_table

BODY = "name,target,pred\na,1.5,2\nb,2,2.5\nc,4,3.5\n"


@pytest.mark.parametrize(
    "end",
    [
        "Total,7.5,8\n",
        "Average:,2.5,2.667\n\n,,\n",
        "Gesamtergebnis,,9",
        ",Total,9\n",
        "Sum,7.5,8\n,,\nMean,2.5,2.667\n",
    ],
)
def test_totals_are_left_out_with_a_warning(saved, end):
    table = read_table(saved(BODY + end))
    assert table.column("target").numbers().tolist() == [1.5, 2, 4]
    assert "line 5" in table.warnings[0]
    assert all("left out" in warning for warning in table.warnings)


@pytest.mark.parametrize("content", [BODY + "Total,3,4\n", "word,label,pred\na,1,0\nb,0,1\ntotal,1,1\nmean,1,1\n"])
def test_a_row_that_may_be_an_example_stays_with_a_warning(saved, content):
    table = read_table(saved(content))
    assert len(table) == 4
    assert "taken for an example" in table.warnings[0]


def test_a_word_that_other_rows_have_is_data(saved):
    table = read_table(saved("label,score\naverage,1\ngood,3\naverage,2\n"))
    assert (len(table), table.warnings) == (3, [])


def test_each_shard_loses_its_own_totals_and_ids_stay_numbers(saved):
    shards = [saved(f"id,value\n{n},1\n{n + 1},2\nTotal,3\n", f"{n}.csv") for n in (1, 3)]
    column = read_table(shards).column("id")
    assert column.keys().to_pylist() == [1, 2, 3, 4]
    assert "3.csv, line 2" in column.where(2)
