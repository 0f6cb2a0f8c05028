import pytest

from steelyard.files import read_conll, read_table

ROWS = {
    "glue/CoLA/dev.tsv": 1043,
    "glue/MNLI/dev_matched.head.tsv": 1,
    "glue/MNLI/dev_mismatched.head.tsv": 1,
    "glue/MRPC/dev.tsv": 408,
    "glue/QNLI/dev.tsv": 5463,
    "glue/QQP/dev.head.tsv": 9,
    "glue/RTE/dev.tsv": 277,
    "glue/RTE/train.tsv": 2490,
    "glue/SST-2/dev.tsv": 872,
    "glue/SST-2/train.tsv": 67349,
    "glue/STS-B/dev.tsv": 1500,
    "glue/WNLI/dev.tsv": 71,
    "uci-sentiment/yelp_labelled.txt": 1000,
}


@pytest.mark.parametrize("name", ROWS)
def test_tab_separated_sets_read_as_typed_with_no_options(shared_data, name):
    table = read_table(shared_data / name)
    lines = (shared_data / name).read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    expected = [line.split("\t") for line in lines[-ROWS[name] :]]
    columns = [table.column(number + 1).texts() for number in range(len(table.names))]
    assert len(table) == ROWS[name]
    assert list(map(list, zip(*columns, strict=True))) == expected
    assert table.has_header == (len(lines) > ROWS[name])
    assert table.warnings == []


def test_mnli_as_json_lines(shared_data):
    table = read_table(shared_data / "glue/MNLI/dev_matched.jsonl")
    assert len(table) == 9815
    assert sorted(table.column("Label").labels().names) == ["contradiction", "entailment", "neutral"]
    assert table.column("premise").where(9814).endswith("line 9815, column 1 ('premise')")


def test_stsb_scores_are_numbers(shared_data):
    assert read_table(shared_data / "glue/STS-B/dev.tsv").column("score").numbers()[:2].tolist() == [5, 4.75]


@pytest.mark.parametrize("name", ["emerging.test.annotated", "submissions/uh_ritual", "submissions/drexel_cci"])
def test_wnut_sentences(shared_data, name):
    sentences = read_conll(shared_data / "wnut17" / name)
    assert (len(sentences), sum(map(len, sentences.tags()))) == (1287, 23394)
