import pytest

from steelyard import InputError
from steelyard.files import read_table, source
from tests.files.cells import rows_of

CLEAN = [["1", "0"], ["0", "0"], ["1", "1"]]


@pytest.mark.parametrize(
    "content",
    [
        "label,pred\n1,0\n0,0\n1,1",
        "sep=;\nlabel;pred\n1;0\n0;0\n1;1\n",
        "label|pred\n1|0\n0|0\n1|1\n",
        "label pred\n1 0\n0 0\n1 1\n",
        "label   pred\n    1      0\n    0      0\n    1      1\n",
        "Run of 3 May, second try\n\nlabel,pred\n1,0\n0,0\n1,1\n",
        "Model,bert\nEpoch,3\n\nlabel,pred\n1,0\n0,0\n1,1\n",
        "# made by run.py\n# on Tuesday\n# again\n# and again\n# and again\nlabel\tpred\n1\t0\n0\t0\n1\t1\n",
        "Title\n\nwanted,got\n1,0\n0,0\n1,1\n",
        "\n\nlabel,pred\r\n1,0\n,\n  \n0,0\r1,1\n,,,\n\n",
        "label,pred,\n1,0\n0,0\n1,1\n",
        "label,pred\n1,0,\n0,0,\n1,1,\n",
        "1,0\n0,0\n1,1\n",
    ],
)
def test_habits_give_the_clean_rows(saved, content):
    assert [row[:2] for row in rows_of(read_table(saved(content)))] == CLEAN


@pytest.mark.parametrize("label", ["", "\t1"])
def test_stray_quotes_between_tabs_are_text(saved, label):
    texts = ['"no close', "plain", 'ends here"', "NA"]
    header = "sentence\tlabel" if label else "sentence"
    table = read_table(saved("\n".join([header, *(text + label for text in texts)]), "dev.tsv"))
    assert table.column("sentence").texts() == texts


def test_a_quotation_between_tabs_keeps_its_quotes(saved):
    assert read_table(saved('text\tlabel\n"Yes."\t1\nno\t0\n', "a.tsv")).column(1).texts() == ['"Yes."', "no"]


def test_quoting_can_be_stated(saved):
    path = saved('text\tlabel\n"Yes."\t1\n', "a.tsv")
    assert read_table(path, quoting=True).column(1).texts() == ["Yes."]
    assert read_table(saved('text,label\n"a,1\nb,0\n'), quoting=False).column(1).texts() == ['"a', "b"]


def test_a_quote_left_open_in_csv_names_its_line(saved):
    with pytest.raises(InputError, match=r"line 3: .*'\"no close,1'.*quoting=False"):
        read_table(saved('text,label\na,0\n"no close,1\nplain,0\n'))


def test_quotes_that_join_whole_rows_are_refused_until_an_option_settles_it(saved):
    path = saved('text,label\n"no close,1\nplain,0\nends here",1\nNA,0\n')
    with pytest.raises(InputError, match=r"join lines 2 to 4.*quoting=False"):
        read_table(path)
    assert [len(read_table(path, quoting=quoting)) for quoting in (False, True)] == [4, 2]
    assert read_table(saved('text\n"Hello\nthere"\nNA\n')).warnings == []
    assert read_table(saved('text,label\n"Hello, you\nthere",1\nNA,0\n')).warnings == []
    assert read_table(saved('text,label\n"Hello, you\nthere",yes\nNA,yes\n')).warnings == []


def test_a_space_before_a_quoted_cell(saved):
    assert rows_of(read_table(saved('label, text\n1, "a, b"\n0, "c, ""d"""\n'))) == [["1", "a, b"], ["0", 'c, "d"']]


@pytest.mark.parametrize(("row", "cells"), [("1,0,1", 3), ("1", 1)])
@pytest.mark.parametrize("before", [0, 500])
def test_a_row_of_another_width_names_its_line(saved, row, cells, before):
    with pytest.raises(InputError, match=f"line {before + 2}: {cells} cells where the table has 2"):
        len(read_table(saved("label,pred\n" + "1,0\n" * before + f"{row}\n0,0\n1,1\n")))


def test_unquoted_decimal_commas_between_commas_are_refused(saved):
    with pytest.raises(InputError, match="line 2: 3 cells where the table has 2"):
        len(read_table(saved("label,score\n1,0,93\n0,0,12\n1,0,55\n")))


def test_a_bad_cell_is_placed_past_blank_rows_line_breaks_and_blocks(saved, monkeypatch):
    monkeypatch.setattr(source, "BLOCK", 8)
    table = read_table(saved('Title\n\ntext,score\n"a\nb",1\n\n,\nc,2\nd,oops\n'))
    with pytest.raises(InputError, match=r"table.csv, line 9, column 2 \('score'\): 'oops' is not a number"):
        table.column("score").numbers()


def test_one_column_of_sentences_is_not_cut_at_commas(saved):
    assert rows_of(read_table(saved("text\nwell, yes\nno, never\n", "a.txt"))) == [["well, yes"], ["no, never"]]


def test_row_numbers_from_r(saved):
    table = read_table(saved('"label"\t"pred"\n"1"\t0\t1\n"2"\t1\t1\n"3"\t0\t0\n', "r.txt"))
    assert table.column("label").texts() == ["0", "1", "0"]


@pytest.mark.parametrize("names", [["", "", ""], ['"1" ', '"2" ', '"3" '], ['"17" ', '"Fiat 128" ', '"4" ']])
def test_write_table_of_r(saved, names):
    rows = ['"a, b, c" TRUE 0.5', r'"say \"no\", then" FALSE 1e-04', '"NA" NA -2']
    lines = ['"remark" "ok" "size"', *(name + row for name, row in zip(names, rows, strict=True))]
    table = read_table(saved("\n".join(lines), "r.txt"))
    assert table.column("remark").texts() == ["a, b, c", 'say "no", then', "NA"]
    assert table.column("size").numbers().tolist() == [0.5, 1e-4, -2]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('"x"\n"1" 0.5\n"2" 2\n', "x"),
        ('"label" "pred"\n"7" "a" 0,5\n"3" "b" 2\n', "pred"),
        ("label pred\n7 cat 0.5\n3 dog 2\n", "pred"),
        ('"a" 0.5\n"b" 2\n', 2),
    ],
)
def test_write_table_with_other_arguments(saved, content, name):
    assert read_table(saved(content, "r.txt")).column(name).numbers().tolist() == [0.5, 2]


def test_ids_before_unquoted_decimal_commas_are_not_row_names(saved):
    with pytest.raises(InputError, match="line 2: 4 cells where the table has 3"):
        len(read_table(saved("id,label,score\n1,1,0,93\n2,0,0,12\n3,1,0,55\n")))


def test_lists_with_decimal_commas(saved):
    table = read_table(saved("a\tb\tc\n[0,5; -1,5]\t2 0,25\t[1,2]\n[1; 2]\t1,5 3\t[3, 4]\n"))
    assert [table.column(name).vectors().tolist() for name in "abc"] == [
        [[0.5, -1.5], [1, 2]],
        [[2, 0.25], [1.5, 3]],
        [[1, 2], [3, 4]],
    ]


def test_a_quoted_tab_in_every_row(saved):
    assert rows_of(read_table(saved('n\ttext\n1\t"a\tb"\n2\t"c\td"\n', "a.tsv"))) == [["1", "a\tb"], ["2", "c\td"]]
