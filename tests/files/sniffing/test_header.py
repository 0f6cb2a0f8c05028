import pytest

from steelyard import InputError
from steelyard.files import read_table


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("cat,cat\ndog,cat\ncat,dog\n", 3),
        ("bird,bird\ndog,cat\ncat,dog\n", 3),
        ("cat,dog\ndog,cat\n", 2),
        ("text,1\nfine,0\nbad,0\n", 3),
        ("fine,n/a\nok,0\nbad,0\n", 3),
        ("fine,#DIV/0!\nok,0\nbad,0\n", 3),
        ("fine,\nok,0\nbad,0\n", 3),
        ("true,true\nfalse,true\ntrue,false\n", 3),
        ("0,1\n1,1\n0,0\n", 3),
        ("cat,0.9\ndog,0.2\n", 2),
        ('1,"[0.1, 0.9]"\n0,"[0.8, 0.2]"\n', 2),
        ("cat,cat\n", 1),
    ],
)
def test_a_first_row_of_data_is_kept(saved, content, rows):
    table = read_table(saved(content))
    assert (table.has_header, len(table)) == (False, rows)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("outcome,s100b\nGood,0.1\nPoor,0.3\n", ["outcome", "s100b"]),
        ("true,pred\ntrue,false\nfalse,false\n", ["true", "pred"]),
        ("label,0,1\ncat,0.1,0.9\ndog,0.3,0.7\n", ["label", "0", "1"]),
        ("label,cat,dog\ncat,0.1,0.9\ndog,0.3,0.7\n", ["label", "cat", "dog"]),
        (",0\n0,1\n1,0\n", ["", "0"]),
        ("0,1\n0.5,0.5\n0.25,0.75\n", ["0", "1"]),
        ("Patient,,Marker\noutcome,age,s100b\nGood,42,0.1\nPoor,37,0.3\n", ["outcome", "age", "s100b"]),
        ("Title,\nwanted,got\ncat,cat\ndog,dog\ncat,cat\ndog,dog\n", ["wanted", "got"]),
    ],
)
def test_a_header_is_found(saved, content, names):
    assert read_table(saved(content)).names == names


def test_a_doubtful_first_row_asks_for_the_flag(saved):
    path = saved("owl,emu\ncat,dog\ndog,cat\n")
    with pytest.raises(InputError, match="header=True or header=False"):
        read_table(path).column(1)
    assert read_table(path, header=False).column(1).texts() == ["owl", "cat", "dog"]
    assert read_table(path, header=True).column(1).texts() == ["cat", "dog"]
    assert read_table(path).column("owl").texts() == ["cat", "dog"]


def test_a_stated_header_is_the_first_row_even_of_numbers(saved):
    assert read_table(saved("7,8\n1,0\n0,0\n"), header=True).names == ["7", "8"]


@pytest.mark.parametrize("rows", ["cat,dog\ndog,dog\n", "1,0\n0,0\n"])
def test_a_header_repeated_by_cat_is_not_a_class(saved, rows):
    with pytest.raises(InputError, match=r"line 4.*repeats the header"):
        read_table(saved(f"label,pred\n{rows}" * 2)).column("label").labels()


def test_a_label_may_be_its_columns_name(saved):
    assert read_table(saved("spam,pred\nspam,ham\nham,ham\n")).column("spam").labels().names == ["spam", "ham"]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_repeated_header_is_not_a_text(saved, mark):
    with pytest.raises(InputError, match="line 3: this row repeats the header"):
        read_table(saved(f"{mark}reference,hypothesis\na b,a c\n" * 2))
    assert len(read_table(saved('text,label\n"a text,label pair",1\n'))) == 1


def test_examples_above_the_header_are_not_titles(saved):
    body = "text,label\nmeh,0\nnice,1\npoor,0\nwow,1\n"
    with pytest.raises(InputError, match="'bad, 0' look like examples"):
        read_table(saved("bad,0\nfine,1\n" + body))
    assert len(read_table(saved("bad,0\nfine,1\n" + body), header=True)) == 4
    assert len(read_table(saved("Epoch,3\n" + body))) == 4


def test_a_short_shard_has_the_header_of_the_first(saved):
    shards = [saved("cat,dog\n0.5,1\n", "a.csv"), saved("cat,dog\ndog,cat\n", "b.csv")]
    assert read_table(shards).column("cat").texts() == ["0.5", "dog"]
