import json

import numpy as np
import pytest
from scipy import stats

import steelyard as sy
from steelyard.analysis.run import Run
from steelyard.cli.main import main
from tests.analysis.many_runs.recipes import draw_runs, runs_of_values, saved


def test_places_have_intervals_and_a_tie_has_no_winner():
    runs = dict(zip("abcd", draw_runs([0.2, 1.2, 0.7, 1.21], metrics=["accuracy", "f1"]), strict=True))
    board = sy.leaderboard(runs)
    [ranking] = board.rankings
    assert {each.name: each.place_interval for each in ranking.standings} == {
        "a": (4, 4),
        "b": (1, 2),
        "c": (3, 3),
        "d": (1, 2),
    }
    assert (board.winner, sorted(board.could_be_best)) == (None, ["b", "d"])
    assert sy.leaderboard({name: runs[name] for name in "abc"}).winner == "b"
    table = board.to_pandas().pivot(index="name", columns="metric", values="value")
    assert table.to_dict("index") == {name: dict(run) for name, run in runs.items()}


@pytest.mark.parametrize("metric", ["accuracy", "auroc", "cross_entropy", "f1", "mcc"])
@pytest.mark.parametrize("keywords", [{}, {"cluster": np.arange(1000) // 5}, {"weight": 1 + np.arange(1000) % 3}])
def test_two_entries_get_about_the_interval_of_compare(metric, keywords):
    a, b = draw_runs([1.3, 0.9], metrics=[metric], **keywords)
    second = sy.leaderboard({"a": a, "b": b}).rankings[0].standings[1]
    change = sy.compare(a, b).metrics[metric]
    assert (second.name, second.difference) == ("b", change.difference)
    assert np.ptp(second.interval) == pytest.approx(np.ptp(change.interval), rel=0.2)


def test_p_values_are_paired_t_tests_corrected_for_all_pairs():
    table = np.random.default_rng(0).normal(size=(4, 5000)) + np.array([[0.0], [0.03], [0.04], [0.08]])
    board = sy.leaderboard(dict(enumerate(runs_of_values(table))), lower_is_better="mean")
    order = np.argsort(table.mean(axis=1))
    assert [each.name for each in board.rankings[0].standings] == list(map(str, order))
    smallest = stats.ttest_rel(table[order[0]], table[order[-1]]).pvalue
    assert board.rankings[0].standings[-1].corrected_p == pytest.approx(6 * smallest, rel=0.05)


def test_equal_checkpoints_are_seldom_told_apart():
    boards = [sy.leaderboard(dict(enumerate(draw_runs([1.1] * 10, 500, seed=seed)))) for seed in range(100)]
    assert sum(len(board.could_be_best) < 10 for board in boards) <= 5


def test_a_few_changed_answers_make_no_winner():
    a, b = (
        sy.evaluate(["accuracy"], preds=[0] * n + [1] * (900 - n), target=[1] * 900, ids=range(900)) for n in (1, 6)
    )
    assert sy.leaderboard({"a": a, "b": b}).winner is None  # McNemar's exact p is 0.0625.


def test_a_lucky_seed_does_not_make_a_recipe_win():
    runs = draw_runs([0.8, 1.1, 1.6, 0.9, 1.0, 1.1], 5000)
    assert sy.leaderboard({"a": runs[2], "b": runs[5]}).winner == "a"
    assert sy.leaderboard({"a": runs[:3], "b": runs[3:]}).winner is None


def test_a_small_lead_on_many_sets_shows_in_their_mean():
    sets = {f"subject {seed}": draw_runs([1.1, 1.18], 200, seed=seed) for seed in range(40)}
    board = sy.leaderboard({side: Run({name: runs[at] for name, runs in sets.items()}) for at, side in enumerate("ab")})
    assert [ranking.winner for ranking in board.rankings] == [None] * 40 + ["b"]
    assert (board.rankings[-1].set, board.winner) == (None, "b")


def test_sets_that_ask_the_same_questions_are_no_further_evidence():
    runs = draw_runs([1.1, 1.2], inputs=[f"question {at}" for at in range(1000)])
    board = sy.leaderboard({side: Run(dict.fromkeys("wxyz", run)) for side, run in zip("ab", runs, strict=True)})
    one, mean = (np.ptp(board.rankings[at].standings[1].interval) for at in (0, -1))
    assert mean == pytest.approx(one, rel=0.1)


def test_many_sets_share_one_table_and_a_page_folds_their_own():
    runs = draw_runs([0.2, 1.2, 1.2])
    names = [f"task{at}" for at in range(9)]
    board = sy.leaderboard({side: Run(dict.fromkeys(names, run)) for side, run in zip("abc", runs, strict=True)})
    rows = [line.split() for line in str(board).splitlines() if "task" in line]
    assert [row[0] for row in rows] == names
    assert all(sorted(name.strip(",") for name in row[-2:]) == ["b", "c"] for row in rows)
    assert str(board).count("higher is better") == 1
    page = sy.page(board).html
    assert (page.count("<details>"), page.count("<figure")) == (9, 2)


def test_scores_that_are_not_finite_rank_last():
    table = np.random.default_rng(0).normal(size=(3, 100))
    table[0, 0], table[1, :2] = np.inf, (np.inf, -np.inf)
    with pytest.warns(sy.SteelyardWarning, match="undefined for 1"):
        board = sy.leaderboard(dict(enumerate(runs_of_values(table))), lower_is_better="mean")
    assert [(each.name, each.place) for each in board.rankings[0].standings] == [("2", 1), ("0", 2), ("1", None)]
    assert "winner: 2" in sy.page(board).html


def test_what_cannot_be_ranked_is_refused():
    (a, b), [other] = draw_runs([1, 1]), draw_runs([1], seed=1)
    for entries, message in [
        ({"a": a}, "two entries or more"),
        ([a, b], "a dict of reports"),
        ({"a": a, "b": b, "c": other}, "with a as a and c as b: .* different data"),
        (dict(enumerate(runs_of_values([[1.0, 2.0], [2.0, 3.0]]))), "higher or a lower mean"),
    ]:
        with pytest.raises(sy.InputError, match=message):
            sy.leaderboard(entries)


def test_the_command_writes_a_table_json_and_a_page(steelyard, tmp_path):
    runs = draw_runs([1.0, 1.02, 1.5, 1.52, 0.2])
    saved(runs, tmp_path, ["a1", "a2", "b1", "b2", "<b>lr=0.1,x"])
    arguments = "leaderboard", "a1,a2", "new=b1,b2", "<b>lr=0.1,x"
    done = steelyard(*arguments, "--out", "out", cwd=tmp_path)
    assert "winner: new" in done.stdout
    stored = json.loads((tmp_path / "out" / "report.json").read_text())
    assert [each["name"] for each in stored["rankings"][0]["standings"]] == ["new", "a1,a2", "<b>lr=0.1,x"]
    page = (tmp_path / "out" / "report.html").read_text()
    assert page == sy.page(tmp_path / "out").html
    assert "<b>" not in page
    assert page.count("<figure") == 2
    assert "holds a leaderboard" in steelyard("compare", "out", "a1", cwd=tmp_path).stderr


@pytest.mark.parametrize(("files", "name"), [(["small", "large"], ""), (["small/dev", "large/dev"], "dev")])
def test_the_set_is_named_only_if_all_runs_call_it_the_same(files, name, tmp_path, monkeypatch, capsys):
    paths = [tmp_path / f"{file}.parquet" for file in files]
    for path, run in zip(paths, draw_runs([1.0, 1.5]), strict=True):
        path.parent.mkdir(exist_ok=True)
        run.record.save(path)
    monkeypatch.setattr("sys.argv", ["steelyard", "leaderboard", *map(str, paths), "--out", str(tmp_path / "out")])
    with pytest.raises(SystemExit):
        main()
    assert capsys.readouterr().out.startswith(f"{name}: accuracy on" if name else "accuracy on")
    assert json.loads((tmp_path / "out" / "report.json").read_text())["rankings"][0]["set"] == name


def test_a_score_on_a_fine_scale_is_not_given_the_steps_of_right_and_wrong():
    random = np.random.default_rng(0)
    target, shared = random.integers(0, 3, 1000), random.normal(size=1000)
    data = {"target": target, "query": np.arange(1000) // 20, "ids": range(1000)}
    runs = {
        skill: sy.evaluate(["ndcg"], scores=skill * target + shared + 0.3 * random.normal(size=1000), **data)
        for skill in (0.7, 1.0)
    }
    board = sy.leaderboard(runs)
    assert board.winner == "1.0"
    paired = sy.compare(runs[1.0], runs[0.7]).metrics["ndcg"].interval
    assert 1 < np.ptp(board.rankings[0].standings[1].interval) / np.ptp(paired) < 1.5
