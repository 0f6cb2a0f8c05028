"""box_ap and mask_ap on the inputs where other tools have gone wrong, and in every form that they take."""

import math

import numpy as np
import pytest
import torch
from pycocotools import mask as rle

import steelyard as sy
from steelyard.analysis.resample_scores import ResampleScorer, resample
from steelyard.metrics import BoxAP
from steelyard.testing import check_metric
from tests.metrics.oracles_detection import SIDE, boxes, masks, pycocotools
from tests.ranks import attempt, run_ranks, run_script, values

A, MISS = (0, 0, 10, 10), (50, 50, 10, 10)


def truth(*given, **more):
    return {"boxes": list(given), "labels": [1] * len(given), **more}


def found(*scored):
    return {**truth(*(box for box, _ in scored)), "scores": [score for _, score in scored]}


def report(metric="box_ap", **inputs):
    return sy.evaluate([metric], **inputs)


def box_ap(preds, target, metric="box_ap", **more):
    return report(metric, preds=preds, target=target, box_format="xywh", **more)["box_ap"]


def sample(make=boxes, size=12, seed=0):
    return make(np.random.default_rng(seed), size)


def changed(inputs, change):
    return {side: [change(image) for image in images] for side, images in inputs.items()}


def test_any_number_of_detections_in_a_crowd_are_neither_right_nor_wrong():
    preds = found(((50, 50, 10, 10), 0.9), ((60, 60, 10, 10), 0.8), (A, 0.7))
    assert box_ap([preds], [truth(A, (40, 40, 40, 40), iscrowd=[0, 1])]) == 1


def test_only_the_most_confident_detections_count():
    inputs = {"preds": [found(*[(MISS, 0.9)] * 100, (A, 0.1))], "target": [truth(A)]}
    assert box_ap(**inputs) == 0
    more = report("box_ap(max_detections=300)", box_format="xywh", **inputs)
    assert (more["box_ap"], more["box_ar_10"], more["box_ar_300"]) == (pytest.approx(1 / 101), 0, 1)


def test_a_detection_in_an_image_with_no_object_is_false():
    assert box_ap([found((A, 0.8)), found((A, 0.9))], [truth(A), truth()]) == 0.5


@pytest.mark.parametrize(
    "nothing",
    [found(), {}, {"labels": []}, {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0), "scores": torch.zeros(0)}],
)
def test_an_image_with_no_detection_lowers_the_recall(nothing):
    assert box_ap([found((A, 0.9)), nothing], [truth(A), truth(A)]) == pytest.approx(51 / 101)
    assert box_ap([nothing], [truth(A)]) == 0


def test_equal_scores_in_an_image_keep_their_order():
    assert box_ap([found((A, 1), (MISS, 1))], [truth(A)]) == 1
    assert box_ap([found((MISS, 1), (A, 1))], [truth(A)]) == 0.5


@pytest.mark.parametrize(("ids", "expected"), [([3, 10], 1), ([10, 3], 0.5)])
def test_equal_scores_across_images_go_by_id_and_not_by_arrival(ids, expected):
    preds = [found((A, 1)), found((MISS, 1))]
    assert box_ap(preds, [truth(A), truth()], ids=ids) == expected
    named = [truth(A, image_id=torch.tensor([ids[0]])), truth(image_id=ids[1])]
    assert box_ap(preds, named) == box_ap(preds, named, ids=[0, 1]) == expected


@pytest.mark.parametrize(
    ("layout", "convert"),
    [("xywh", lambda a, b: [a, b - a]), ("cxcywh", lambda a, b: [(a + b) / 2, b - a]), ("xyxy", lambda a, b: [a, b])],
)
def test_the_layout_is_named_to_the_metric_or_to_update(layout, convert):
    inputs = sample()
    other = changed(inputs, lambda image: {**image, "boxes": np.hstack(convert(*np.hsplit(image["boxes"], 2)))})
    expected = report(**inputs).digest
    assert report(box_format=layout, **other).digest == expected
    assert report(BoxAP(box_format=layout), **other).digest == expected


@pytest.mark.parametrize(
    ("preds", "more", "message"),
    [
        (found((A, 1), (MISS, 1)), {}, r"preds of example 7, object 1: .* negative size if it is x1, .*box_format="),
        (found(((5, 5, -1, 2), 1)), {"box_format": "xywh"}, "negative size if it is x, y, width"),
        (found((A, 1)), {"box_format": "corners"}, "box_format is 'corners'; name one of 'xyxy'"),
        (found((A, math.nan)), {}, "example 7, object 0: its score is NaN"),
        (found(((0, 0, math.inf, 1), 1)), {}, "give finite numbers"),
        (found(((0, 0, 1), 1)), {}, r"'boxes' has the shape \(1, 3\)"),
        (found((A, 1), ((0, 0, 1), 1)), {}, r"give it the shape \(2, 4\)"),
        (truth(A), {}, "needs 'scores'"),
        ({"bbox": [A]}, {}, "needs 'boxes', .* has the keys 'bbox'"),
        ({**found((A, 1)), "labels": [1, 2]}, {}, "has 1 objects, and its 'labels' has the shape"),
        ({**found((A, 1)), "labels": [0.5]}, {}, "its label is 0.5"),
        ({**found((A, 1)), "labels": ["cat"]}, {}, "some labels are text"),
        ({**found((A, 1)), "labels": [2]}, {"classes": ["a", "b"]}, "not among the 2 names"),
        ([A], {}, "preds takes a list with one dict for each image"),
        (found((A, 1)), {"weight": [2]}, "weights have no meaning here"),
    ],
)
def test_bad_input_is_refused_with_its_place(preds, more, message):
    with pytest.raises(sy.InputError, match=message):
        report(preds=[preds], target=[truth(A)], ids=[7], **more)


@pytest.mark.parametrize(
    "options", ["iou_thresholds=50", "iou_thresholds=[]", "max_detections=1.5", "area_limits=9", "box_format=yolo"]
)
def test_bad_options_are_refused(options):
    with pytest.raises(sy.InputError, match=options.partition("=")[0]):
        sy.Evaluator([f"box_ap({options})"])


def test_options_agree_with_pycocotools():
    inputs = sample(size=20)
    metric = "box_ap(iou_thresholds=[0.3, 0.75, 1], max_detections=[2, 3, 5], area_limits=[1280, 4000])"
    ours = check_metric(metric, **inputs)
    areas = [[0, 1e10], [0, 1280], [1280, 4000], [4000, 1e10]]
    theirs = pycocotools(inputs, iouThrs=np.array([0.3, 0.75, 1]), maxDets=[2, 3, 5], areaRng=areas)
    assert list(ours)[:2] == ["box_ap", "box_ap_75"]
    assert list(ours.values())[1:] == pytest.approx(theirs.stats[2:], rel=1e-12)
    precision = theirs.eval["precision"][..., 0, -1]  # its own summary has no AP unless 100 is among the limits
    assert ours["box_ap"] == pytest.approx(precision[precision >= 0].mean(), rel=1e-12)


def test_the_figures_follow_the_name_of_their_metric():
    both = sy.evaluate({"box_ap": "box_ap", "loose": BoxAP(iou_thresholds=0.5)}, **sample())
    assert both["loose"] == both["loose_50"] == both["box_ap_50"] > both["box_ap"]
    assert both["loose_ar_100"] > both["box_ar_100"]
    assert len(both) == 12 + 11


def test_a_figure_without_objects_says_so():
    scores = report(preds=[found((A, 1))], target=[truth(A)])
    assert math.isnan(scores["box_ap_large"])
    assert scores.reasons["box_ap_large"] == "no object is large"
    assert "no object" in report(preds=[found((A, 1))], target=[truth()]).reasons["box_ap"]


@pytest.mark.parametrize("convert", [torch.as_tensor, np.ndarray.tolist, lambda a: torch.as_tensor(a).bfloat16()])
def test_tensors_and_lists_score_as_arrays_do(convert):
    inputs = sample()
    other = changed(inputs, lambda image: image | {key: convert(image[key]) for key in ("boxes", "labels")})
    assert report(ids=range(12), **other).digest == report(ids=range(12), **inputs).digest


def test_a_detectors_classes_may_repeat_a_name():
    names = ["__background__", "person", "N/A", "car", "N/A"]  # as torchvision marks the numbers that COCO skips
    target = [{"boxes": [A, A, A], "labels": [1, 2, 4]}]
    preds = [{"boxes": [A, A], "labels": [1, 4], "scores": [0.9, 0.8]}]
    by_class = report("box_ap_per_class", preds=preds, target=target, classes=names)["box_ap_per_class"]
    assert by_class == pytest.approx({"person": 1, "N/A (2)": 0, "N/A (4)": 1})
    with pytest.raises(sy.InputError, match="each class's name once"):
        report("accuracy", preds=[1], target=[1], classes=names)


def test_classes_are_reported_by_name():
    inputs, names = sample(), list("abcdefghij")
    expected = {
        names[label]: value for label, value in report("box_ap_per_class", **inputs)["box_ap_per_class"].items()
    }
    assert report("box_ap_per_class", classes=names, **inputs)["box_ap_per_class"] == expected
    as_text = changed(inputs, lambda image: {**image, "labels": [names[label] for label in image["labels"]]})
    as_text = {side: [*images, {}] for side, images in as_text.items()}
    check_metric("box_ap_per_class", expected=expected, **as_text)


def test_a_batch_of_many_images_scores_as_its_parts_do():
    inputs = {side: [{}] * 280 + images * 25 for side, images in sample().items()}
    evaluator = sy.Evaluator(["box_ap"])
    for start in range(0, 580, 100):
        evaluator.update(**{side: images[start : start + 100] for side, images in inputs.items()})
    assert evaluator.record().digest == report(**inputs).digest


def test_single_images_score_as_one_batch_does_though_their_arrays_are_reused():
    inputs, evaluator = sample(size=300), sy.Evaluator(["box_ap"])
    for at, pair in enumerate(zip(inputs["preds"], inputs["target"], strict=True)):
        preds, target = ({key: torch.tensor(value) for key, value in image.items()} for image in pair)
        evaluator.update(preds=[preds], target=[target], ids=[f"image {at}"])
        preds["boxes"][:] = target["labels"][:] = 0
        target.clear()
    assert evaluator.compute().digest == report(ids=[f"image {at}" for at in range(300)], **inputs).digest


@pytest.mark.parametrize(
    ("change", "more"),
    [
        ({"scores": np.ones(2)}, {}),
        ({"boxes": np.ones((1, 5))}, {}),
        ({"labels": np.array(["a"])}, {}),
        ({"scores": None}, {}),
        ({}, {"box_format": "yolo"}),
    ],
)
def test_a_malformed_image_after_good_ones_is_refused_at_once(change, more):
    image, evaluator = (
        {key: np.array(value) for key, value in found((A, 1)).items()},
        sy.Evaluator(["box_ap"], expect=3),
    )
    for _ in range(3):
        evaluator.update(preds=[image], target=[image])
    with pytest.raises(sy.InputError):
        evaluator.update(preds=[image | change], target=[image], **more)
    assert evaluator.compute()["box_ap"] == 1


def test_images_in_another_order_than_their_targets_are_refused():
    preds = [{**found((A, 1)), "image_id": torch.tensor([name])} for name in (5, 4)]
    with pytest.raises(sy.InputError, match="image_id 4 in target and 5 in preds"):
        report(preds=preds, target=[truth(A, image_id=4), truth(A, image_id=5)])


def runs(mask):
    edges = np.flatnonzero(np.diff(rle.decode(mask).ravel("F"), prepend=0, append=2))
    return {"size": mask["size"], "counts": np.diff(edges, prepend=0).tolist()}


MASK_FORMS = {
    "flags": lambda own: np.array([rle.decode(mask) > 0 for mask in own]),
    "grey": lambda own: [255 * rle.decode(mask) for mask in own],
    "probabilities": lambda own: torch.tensor(np.array([rle.decode(mask)[None] for mask in own])) * 0.2 + 0.4,
    "lists": lambda own: [rle.decode(mask).tolist() for mask in own],
    "text": lambda own: [{**mask, "counts": mask["counts"].decode()} for mask in own],
    "runs": lambda own: list(map(runs, own)),
}


@pytest.mark.parametrize("form", MASK_FORMS)
def test_masks_score_alike_in_every_form(form):
    inputs = sample(masks, 3)
    other = changed(inputs, lambda image: {**image, "masks": MASK_FORMS[form](image["masks"])})
    assert report("mask_ap", **other).digest == report("mask_ap", **inputs).digest


def test_polygons_take_the_size_of_the_image_or_of_its_other_masks():
    def as_polygons(image):
        return {**image, "masks": [[[x1, y1, x2, y2, x1, y2]] for x1, y1, x2, y2 in image["boxes"].tolist()]}

    inputs, polygons = sample(masks), changed(sample(), as_polygons)
    sized = [{**image, "height": SIDE, "width": SIDE} for image in polygons["target"]]
    expected = report("mask_ap", **inputs).digest
    assert report("mask_ap", preds=polygons["preds"], target=sized).digest == expected
    dense = [
        {**image, "masks": MASK_FORMS["flags"](image["masks"]).reshape(-1, SIDE, SIDE)} for image in inputs["preds"]
    ]
    assert report("mask_ap", preds=dense, target=polygons["target"]).digest == expected
    with pytest.raises(sy.InputError, match="add 'height' and 'width'"):
        report("mask_ap", **polygons)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((4, 5), bool), "4 by 5 pixels, and the image or its other masks 4 by 4"),
        (np.linspace(-3, 3, 16).reshape(4, 4), "not logits"),
        ({"size": [4, 4], "counts": [3, 4]}, "not the runs of an image of 4 by 4"),
        ({"size": [4, 4], "counts": "34"}, "not the runs of an image of 4 by 4"),
        ({"size": [4, 4], "counts": "`0o"}, "not the runs"),
        ({"size": [10**6, 10**6], "counts": "0"}, "above the limit"),
        ([[0, 0, 1e9, 0, 3, 3]], "longer than the limit"),
        ([[0, 0, 3, 0, 3]], "list of polygons"),
        (None, "give its pixels"),
    ],
)
def test_bad_masks_are_refused_before_they_are_decoded(mask, message):
    target = {"masks": np.ones((1, 4, 4), bool), "labels": [1]}
    with pytest.raises(sy.InputError, match=f"preds of example 0.*{message}"):
        report("mask_ap", preds=[{"masks": [mask], "labels": [1], "scores": [1]}], target=[target])


def test_a_row_holds_no_mask():
    def record_bytes(side):
        image = {"masks": np.eye(side, dtype=bool)[None], "labels": [1], "scores": [1]}
        return report("mask_ap", preds=[image], target=[image]).record.table.nbytes

    assert record_bytes(500) == record_bytes(5)


def test_a_slice_is_the_score_of_its_images():
    inputs = sample()
    whole = report(groups={"half": [0] * 6 + [1] * 6}, **inputs)
    alone = pycocotools({side: images[:6] for side, images in inputs.items()})
    assert whole.slices["half"][0]["box_ap"] == pytest.approx(alone.stats[0], rel=1e-12)


def test_a_resample_is_the_score_of_repeated_images():
    inputs, metric = sample(size=20), BoxAP()
    for image in inputs["preds"]:  # copies of an image would otherwise tie in another order
        image["scores"] = image["scores"] + np.random.default_rng(len(image["scores"])).random() / 100
        image["scores"] += np.arange(len(image["scores"])) / 1e6
    rows = report(**inputs).record.rows(metric.statistic)
    examples, times = np.arange(0, 20, 2), np.arange(10) % 3 + 1
    slow = metric.score(resample(rows, examples, times, as_weights=False))
    fast = ResampleScorer({"box_ap": metric}, rows, examples).scores(times[None].astype(float), slow)
    assert fast[:, 0] == pytest.approx(list(slow.values()), rel=1e-12)


def test_intervals_do_not_depend_on_the_order_of_the_images():
    inputs = sample(size=40)
    first = report(ids=range(40), interval=0.95, **inputs)
    backwards = {side: images[::-1] for side, images in inputs.items()}
    assert report(ids=range(39, -1, -1), interval=0.95, **backwards).intervals == first.intervals
    assert all(low < first[name] < high for name, (low, high) in first.intervals.items())


def test_compare_tells_a_better_detector_and_refuses_other_targets():
    inputs = sample(size=60)
    perfect = [{**image, "scores": np.linspace(0.5, 1, len(image["labels"]))} for image in inputs["target"]]
    a, b = (report(preds=preds, target=inputs["target"], ids=range(60)) for preds in (inputs["preds"], perfect))
    result = sy.compare(b, a, margin={"box_ap_50": 0.05})
    assert result.verdict == "fail"
    assert result.metrics["box_ap"].interval[1] < 0
    moved = [{**image, "boxes": image["boxes"] + 1} for image in inputs["target"]]
    with pytest.raises(sy.InputError, match="different data"):
        sy.compare(a, report(preds=perfect, target=moved, ids=range(60)))


VALIDATION = """
import numpy as np, torch, steelyard as sy
from steelyard.integrations import Validation
from tests.metrics.oracles_detection import boxes

torch.distributed.init_process_group("gloo")
inputs = boxes(np.random.default_rng(0), 13)
pairs = [[{key: torch.as_tensor(own[key]) for key in own} for own in pair] for pair in zip(*inputs.values())]
sampler = torch.utils.data.DistributedSampler(pairs)
loader = torch.utils.data.DataLoader(pairs, 3, sampler=sampler, collate_fn=lambda batch: tuple(zip(*batch)))
validation = Validation(["box_ap"], stopper=sy.EarlyStopper("box_ar_100", patience="3checks"))
validation.check_start({"val": loader})
validation.run(loader, lambda batch: {"preds": batch[0], "target": batch[1]}, epoch=1)
print(repr(validation.reports["val"]["box_ap"]))
torch.distributed.destroy_process_group()
"""


@pytest.mark.heavy
def test_two_ranks_with_a_padding_sampler_give_the_bits_of_one():
    for rank in run_script(["-c", VALIDATION], 2):
        assert rank.returncode == 0, rank.stderr
        assert float(rank.stdout) == report(**sample(size=13))["box_ap"]


def ties_on_ranks(rank, size):
    def score(preds, target):
        with sy.Evaluator(["box_ap"], expect=3) as evaluator:
            evaluator.update(preds=preds[rank::size], target=target[rank::size], box_format="xywh")
            return evaluator.compute()["box_ap"]

    hit, miss, target = found((A, 1)), found((MISS, 1)), [truth(A), truth(A), truth()]
    return {
        "open": attempt(score, [hit, hit, miss], target),
        "ordered": score([hit, hit, miss], [{**image, "image_id": at} for at, image in enumerate(target)]),
        "harmless": score([hit, hit, found((MISS, 0.5))], target),
        "in one image": score([found((MISS, 0.5), (A, 0.5)), hit, found()], target),
    }


@pytest.mark.heavy
def test_ranks_without_ids_refuse_only_the_ties_whose_order_matters():
    for outcome in values(run_ranks(ties_on_ranks, 2)):
        assert "Pass ids= to update" in outcome["open"]["message"]
        assert outcome["ordered"] == outcome["harmless"] == 1
        assert outcome["in one image"] == pytest.approx((51 + 50 * 2 / 3) / 101)
