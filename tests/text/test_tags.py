import pytest

from steelyard import InputError
from steelyard.text.tags import match_tags

MODEL = ["O", "B-PER", "I-PER", "B-MISC"]
UNNAMED = ["LABEL_0", "LABEL_1"]


@pytest.mark.parametrize(
    ("data", "model", "label_map", "targets", "outputs"),
    [
        (["S-per", "O"], MODEL, {}, ["S-PER", "O"], MODEL),
        (["0", "2"], MODEL, {}, ["O", "I-PER"], MODEL),
        (["B-person", "I-work"], MODEL, {"person": "per", "work": "O"}, ["B-PER", "O"], MODEL),
        (["B-person"], MODEL, {"PER": "person", "MISC": "O"}, ["B-person"], ["O", "B-person", "I-person", "O"]),
        (["0", "1"], MODEL, {"1": "B-MISC"}, ["O", "B-MISC"], MODEL),
        (["O", "B-X"], UNNAMED, {"LABEL_0": "O", "LABEL_1": "B-X"}, ["O", "B-X"], ["O", "B-X"]),
        (["O", "B-X"], UNNAMED, {"O": "1", "B-X": "0"}, ["O", "B-X"], ["B-X", "O"]),
        (["0", "1"], UNNAMED, {"0": "O", "1": "B-X"}, ["O", "B-X"], ["O", "B-X"]),
    ],
)
def test_tags_are_brought_to_one_set_of_names(data, model, label_map, targets, outputs):
    mapping = match_tags(dict.fromkeys(data, "here"), model, label_map)
    assert ([mapping.targets[tag] for tag in data], list(mapping.outputs)) == (targets, outputs)


@pytest.mark.parametrize(("data", "model"), [(["B-person"], MODEL), (["O"], UNNAMED), (["9"], MODEL)])
def test_what_nothing_settles_needs_a_map(data, model):
    with pytest.raises(InputError, match="label_map="):
        match_tags(dict.fromkeys(data, "here"), model, {})


def test_types_that_a_map_leaves_over_are_named():
    assert match_tags({"B-person": "", "B-work": ""}, MODEL, {"person": "PER"}).unmatched == ("work",)
