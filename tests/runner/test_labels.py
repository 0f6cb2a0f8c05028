import pytest

from steelyard import InputError
from steelyard.runner.labels import match_labels
from steelyard.runner.settings import Settings
from steelyard.text.glue_labels import match_glue_labels

NLI = ["CONTRADICTION", "Neutral", "entailment"]
BIRDS = ["crane", "house finch, linnet", "Cardigan, corgi", "cardigan", "crane", "linnet, lintie", "a, b", "c, b"]
TWO, THREE = ["LABEL_0", "LABEL_1"], ["LABEL_0", "LABEL_1", "LABEL_2"]


def outputs(task, data, model, label_map=""):
    """The model's outputs for each label in the data."""
    task = Settings.of(task, label_map=label_map or None).task
    arguments = dict.fromkeys(data, "dev.tsv, line 2"), model, task.label_map
    mapping = match_glue_labels(task.glue, *arguments) if task.glue else match_labels(*arguments)
    return [list(mapping.outputs[mapping.targets[label]]) for label in data]


@pytest.mark.parametrize(
    ("task", "data", "model", "label_map", "expected"),
    [
        ("mnli", ["0", "1", "2"], NLI, "", [[2], [1], [0]]),
        ("mnli", ["Entailment", "contradiction"], NLI, "", [[2], [0]]),
        ("mnli", ["0", "2"], THREE, "entailment=1,neutral=2,contradiction=LABEL_0", [[1], [0]]),
        ("mnli", ["0", "2"], THREE, "LABEL_1=entailment,LABEL_2=neutral,LABEL_0=contradiction", [[1], [0]]),
        ("mnli", ["0", "2"], THREE, "0=1,1=2,2=0", [[1], [0]]),
        ("rte", ["0", "1"], ["not entailment", "entailment"], "", [[1], [0]]),
        ("rte", ["0", "1"], NLI, "neutral=not_entailment,contradiction=not_entailment", [[2], [1, 0]]),
        ("wnli", ["0", "1"], ["entailment", "not_entailment"], "", [[1], [0]]),
        ("SST-2", ["0", "1"], ["POSITIVE", "NEGATIVE"], "", [[1], [0]]),
        ("sst2", ["0", "1.0"], TWO, "", [[0], [1]]),
        ("sst2", ["0", "1"], ["negative", "neutral", "positive"], "", [[0], [2]]),
        ("sst2", ["bad", "good"], ["NEGATIVE", "POSITIVE"], "bad=negative,good=positive", [[0], [1]]),
        ("classification", ["0", "1", "2"], NLI, "", [[0], [1], [2]]),
        ("classification", ["neutral", "Contradiction"], NLI, "", [[1], [0]]),
        ("classification", ["true", "False"], ["no", "yes"], "", [[1], [0]]),
        ("classification", ["1", "3"], ["1", "2", "3"], "", [[0], [2]]),
        ("classification", ["0", "1", "2"], ["1", "2", "3"], "", [[0], [1], [2]]),
        ("classification", ["1", "2", "5"], ["neg", "pos"], "1=neg,2=neg,4=pos,5=pos", [[0], [0], [1]]),
        ("classification", ["ham", "spam"], TWO, "LABEL_0=spam,LABEL_1=ham", [[1], [0]]),
        ("classification", ["a", "A"], TWO, "a=0,A=1", [[0], [1]]),
        ("classification", ["a", "A"], ["A", "a"], "", [[1], [0]]),
        ("classification", ["b", "a"], ["A", "B"], "", [[1], [0]]),
        ("classification", ["y", "n"], TWO, "Y=1,N=0", [[1], [0]]),
        ("classification", ["0.5", "1"], ["1.00", "0.50"], "", [[1], [0]]),
        ("classification", ["-1", "1"], TWO, "-1=0", [[0], [1]]),
        ("classification", ["CO", "Co"], ["Co", "CO"], "", [[1], [0]]),
        ("classification", ["CO", "Co"], TWO, "CO=1,Co=0", [[1], [0]]),
        ("classification", ["Spam", "SPAM"], TWO, "spam=1", [[1], [1]]),
        ("classification", ["01", "001"], ["001", "01"], "", [[1], [0]]),
        ("classification", ["true", "false"], ["POSITIVE", "NEGATIVE"], "", [[0], [1]]),
        ("rte", ["True", "False"], ["entailment", "not_entailment"], "", [[0], [1]]),
        ("classification", ["house_finch", "linnet", "lintie"], BIRDS, "", [[1], [5], [5]]),
        ("classification", ["Cardigan", "cardigan", "Corgi"], BIRDS, "", [[2], [3], [2]]),
        ("classification", ["0", "4"], BIRDS, "", [[0], [4]]),
        ("classification", ["crane"], BIRDS, "crane=4", [[4]]),
        ("classification", ["1", "0"], ["1, or fewer", "more"], "", [[1], [0]]),
        ("classification", ["1", "2"], THREE, "1=0,2=1", [[0], [1]]),
        ("classification", ["0", "1", "2"], THREE, "LABEL_0=1,LABEL_1=2,LABEL_2=0", [[2], [0], [1]]),
    ],
)
def test_labels_are_matched(task, data, model, label_map, expected):
    assert outputs(task, data, model, label_map) == expected


@pytest.mark.parametrize(
    ("task", "data", "model", "label_map", "message"),
    [
        ("mnli", ["entailment"], THREE, "", "label_map="),
        ("mnli", ["0"], THREE, "", "label_map="),
        ("rte", ["0"], TWO, "", "label_map="),
        ("qnli", ["entailment"], TWO, "", "label_map="),
        ("sst2", ["0"], THREE, "", "label_map="),
        ("sst2", ["0"], ["neg", "pos"], "", "label_map="),
        ("mrpc", ["0"], ["NEGATIVE", "POSITIVE"], "", "label_map="),
        ("sst2", ["0", "2"], TWO, "", "line 2: '2' is not a label of sst2"),
        ("rte", ["0"], TWO, "entailment=0,not_entailment=0", "two of rte's labels to one output"),
        ("rte", ["0"], TWO, "entailment=7,not_entailment=0", "no label '7'"),
        ("sst2", ["0", "1"], TWO, "postive=0,negativ=1", "'postive'"),
        ("classification", ["spam"], TWO, "", "line 2: the label 'spam' matches none"),
        ("classification", ["1", "2"], TWO, "", "the label '2' matches none"),
        ("classification", ["1", "2"], THREE, "", "from 0 or from 1"),
        ("classification", ["0", "1"], ["POSITIVE", "NEGATIVE"], "", "may mean no and yes"),
        ("classification", ["250.1", "250.10"], ["250.1", "401"], "", "one class or several"),
        ("classification", ["co"], ["CO", "Co"], "", "matches none"),
        ("classification", ["crane"], BIRDS, "", r"crane \(0\) or crane \(4\)"),
        ("classification", ["b"], BIRDS, "", r"\(6\) or c, b \(7\)"),
        ("classification", ["true"], NLI, "", "matches none"),
        ("classification", ["0", "NA"], TWO, "", "'NA' matches none"),
        ("classification", ["a"], TWO, "a", "takes pairs"),
        ("classification", ["a"], TWO, "a=0,a=1", "to both"),
    ],
)
def test_what_nothing_settles_is_refused(task, data, model, label_map, message):
    with pytest.raises(InputError, match=message):
        outputs(task, data, model, label_map)
