"""Pages on a phone's screen."""

import pytest

import steelyard as sy
from tests.render.browser import chromium, opened

LINES = """cell => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    return range.getClientRects().length;
}"""


@pytest.mark.heavy
def test_scores_stay_on_one_line_and_a_cards_number_says_what_it_is(tmp_path):
    given = {"logits": [[0.2, 1.5], [0.9, 0.1], [2.0, 0.3]] * 9, "target": [1, 1, 0] * 9, "ids": range(27)}
    sy.page(sy.evaluate(["accuracy", "cross_entropy"], **given)).save(path := tmp_path / "page.html")
    with chromium() as browser, opened(browser, path, 360) as (tab, _):
        assert [cell.evaluate(LINES) for cell in tab.locator("td[data-name=value]").all()[:2]] == [1, 1]
        first = tab.locator("table.cards td[data-name=id]").first
        assert "id" in first.evaluate("cell => getComputedStyle(cell, '::before').content")
