import pytest

from steelyard import InputError
from steelyard.files import read_conll
from steelyard.files.conll import looks_like_conll
from steelyard.files.source import open_source


@pytest.mark.parametrize("gap", [" ", "\t", "   "])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_sentences_without_document_marks_and_comments(saved, gap, end):
    lines = ["-DOCSTART- -X- O", "", "# id = 1", "# SYM O", "Ada NNP B-PER", " ", "", "\xa0 X O", '" X O', "a\x85b X O"]
    path = saved(end.join(line if "=" in line else line.replace(" ", gap) for line in lines), "a.txt")
    sentences = read_conll(path)
    assert looks_like_conll(open_source(path))
    assert sentences.words == [["#", "Ada"], ["\xa0", '"', "a\x85b"]]
    assert sentences.tags() == [["O", "B-PER"], ["O", "O", "O"]]
    assert sentences.where(1, 2).endswith("a.txt, line 10")


def test_between_tabs_a_word_may_hold_a_space_or_be_one(saved):
    assert read_conll(saved("New York\tB-LOC\n \tO\nis\tO\n")).words == [["New York", "", "is"]]


def test_a_sentence_ends_with_its_file(saved):
    assert len(read_conll([saved("a O", "a.txt"), saved("b O", "b.txt")])) == 2


def test_bad_lines_are_named(saved):
    with pytest.raises(InputError, match="line 3: 'b O' has 2 columns where the lines above have 3"):
        read_conll(saved("a O O\n\nb O\n"))
    with pytest.raises(InputError, match="line 2, column 2: 'PER' is not a tag"):
        read_conll(saved("a O\nb PER\n")).tags()


@pytest.mark.parametrize(
    "content",
    ["gold\tpred\nB-X\tO\nO\tO\n", "A\tB\nB\tB\nE\tE\n", "S\tM\nM\tM\nL\tS\n", "fine film\t1\n", "O\tA\nB\tO\n"],
)
def test_tables_are_not_taken_for_conll(saved, content):
    assert not looks_like_conll(open_source(saved(content, "a.tsv")))


@pytest.mark.parametrize("tags", ["B-LOC M-LOC E-LOC O S-PER", "B M E S B E"])
def test_bmes_tags(saved, tags):
    path = saved("".join(f"字 {tag} {tag}\n" for tag in tags.split()), "a.txt")
    assert looks_like_conll(open_source(path))
    assert read_conll(path).tags() == [tags.split()]


def test_a_hash_sign_with_a_numbered_tag_is_a_word(saved):
    assert read_conll(saved("a 0\n\n# note\n# 0\nb 1\n")).words == [["a"], ["#", "b"]]
