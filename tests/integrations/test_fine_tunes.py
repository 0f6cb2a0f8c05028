"""The jobs of fine_tunes.py, each in its real Trainer, on one rank and on two."""

import pytest

from tests.ranks import attempt, run_ranks, values

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]


def run_jobs(rank, size, folder):
    import contextlib
    import warnings

    from tests.integrations.fine_tunes import JOBS

    with contextlib.chdir(folder), warnings.catch_warnings(record=True, action="always") as caught:
        outcomes = {name: attempt(job) for name, job in JOBS.items()}
    assert not [str(one.message) for one in caught if "repeated examples" in str(one.message)]
    return outcomes


def faults(outcomes):
    found = {name: outcome["trace"] for name, outcome in outcomes.items() if outcome["error"]}
    for name, outcome in outcomes.items():
        if name not in found and outcome["value"][0] != pytest.approx(outcome["value"][1], rel=2e-5):
            found[name] = "found {}, expected {}".format(*outcome["value"])
    return "\n".join(f"{name}: {fault}" for name, fault in found.items())


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_job_equals_its_oracle(ranks, tmp_path):
    by_rank = [run_jobs(0, 1, tmp_path)] if ranks == 1 else values(run_ranks(run_jobs, ranks, str(tmp_path)))
    for outcomes in by_rank:
        if found := faults(outcomes):
            pytest.fail(found, pytrace=False)
