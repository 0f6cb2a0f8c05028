"""The manual's links lead somewhere, its flags exist, and its generated pages are current."""

import re
import shlex

import pytest

from docs import generate
from tests.docs.pages import PAGES, blocks, name_of, prose


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    def leads_somewhere(link):
        path, _, heading = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not heading or heading in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page.read_text())))
    assert [link for link in links if not leads_somewhere(link)] == []


def test_the_commands_that_are_not_run_have_only_real_flags():
    flags = {
        name: {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        for name, command in generate.commands().items()
    }
    scripts = [block.text for page in PAGES for block in blocks(page.read_text()) if block.language == "bash"]
    for name, rest in re.findall(r"\bsteelyard ([a-z]+)([^|&;\n]*)", "".join(scripts).replace("\\\n", " ")):
        used = {word.partition("=")[0] for word in shlex.split(rest, comments=True) if word.startswith("--")}
        assert used - flags[name] <= {"--help"}, f"steelyard {name}{rest}"


def test_every_flag_has_help_and_names_its_value():
    for name, command in generate.commands().items():
        for parameter in command.params:
            takes_value = parameter.param_type_name == "option" and not parameter.is_flag
            assert parameter.help, f"steelyard {name} {parameter.opts[0]} needs a help text"
            assert parameter.metavar or not takes_value, f"steelyard {name} {parameter.opts[0]} needs a metavar"


@pytest.mark.parametrize("page", generate.PAGES, ids=name_of)
def test_a_generated_page_is_current(page):
    assert page.read_text() == generate.current(page), "run: python -m docs.generate"
