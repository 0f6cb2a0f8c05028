import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data beside the checkout. CI must have it."""
    if not SHARED_DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the public data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def steelyard():
    """Run the real command in a process of its own."""

    def run(*arguments, timeout=600, **options):
        command = [sys.executable, "-m", "steelyard", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)

    return run


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of test ids: an archive holds the time, and each worker would name its tests differently."""
    return argname if isinstance(val, bytes) else None
