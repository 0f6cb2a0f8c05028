"""The public names, signatures and flags are a promise. A line of surface.txt may only gain an optional argument."""

import pytest

from tests.surface import PINNED, surface


@pytest.fixture(scope="module")
def lines():
    return set(PINNED.read_text().splitlines()), set(surface())


def test_every_promised_name_is_there_with_its_signature(lines):
    promised, found = lines
    assert sorted(promised - found) == [], "users' programs rely on these"


def test_every_name_that_the_manual_shows_is_promised(lines):
    promised, found = lines
    assert sorted(found - promised) == [], "promise these with: python -m tests.surface"
