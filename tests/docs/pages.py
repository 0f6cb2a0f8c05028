"""The pages of the manual, and their fenced blocks."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r'^( *)```(\w*)(?: title="([^"]+)")?\n(.*?)^\1```$', re.DOTALL | re.MULTILINE)


@dataclass
class Block:
    """`title` is the file that the block is saved as, and `before` the prose since the block before."""

    language: str
    title: str | None
    text: str
    before: str


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/").removesuffix(".md")


def blocks(text):
    end = 0
    for match in FENCE.finditer(text):
        yield Block(match[2], match[3], textwrap.dedent(match[4]), text[end : match.start()].strip())
        end = match.end()


def prose(text):
    return FENCE.sub("", text)


def commands(console):
    """Each command of a `console` block, with the output shown under it."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", console, re.MULTILINE)
