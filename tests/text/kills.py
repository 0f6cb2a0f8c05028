"""Kill the command 50 times at random moments, running it again after each, and keep the report of every finished run.

Each run is a fork of this process, which has done the imports: otherwise they would take nearly all the time, and
nearly all the kills.
"""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import transformers.models.bert.modeling_bert  # noqa: F401

from steelyard.render.page import Page
from steelyard.runs import journal, pages
from tests.text.commands import call

KILLS = 50


def attempt(arguments, out, seconds):
    """Whether the command finished, if killed so many seconds after it has claimed its folder."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        opening = journal.Journal.__init__
        journal.Journal.__init__ = lambda *given, **more: (os.write(writer, b"!"), opening(*given, **more))[1]
        pages.render_page = lambda run: Page("")  # drawing it would take most of the kills
        done = call(*arguments, "--out", out)
        sys.stderr.write(done.stderr)
        os._exit(done.returncode)
    os.close(writer)
    os.read(reader, 1)
    os.close(reader)
    start = time.monotonic()
    if seconds is not None:
        time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), status
    return status == 0, time.monotonic() - start


def main(model, data, home):
    journal._SAVE_SECONDS = 0.02
    arguments = ["eval", model, data, "--task", "sst2", "--batch-tokens", 16, "--workers", 1]
    generator, kills, folders = random.Random(0), 0, [Path(home, "unbroken")]
    _, whole = attempt(arguments, folders[0], None)
    while kills < KILLS:
        folders.append(Path(home, f"broken{len(folders)}"))
        for _ in range(min(4, KILLS - kills)):
            finished, seconds = attempt(arguments, folders[-1], generator.uniform(0, whole))
            if finished:
                whole = min(whole, 2 * seconds)
                break
            kills += 1
        else:
            attempt([*arguments[:-1], {1: 2, 2: 3}.get(len(folders) - 1, 1)], folders[-1], None)
    reports = [json.loads((folder / "report.json").read_text()) for folder in folders]
    Path(home, "results.json").write_text(json.dumps([kills, *reports]))


if __name__ == "__main__":
    main(*sys.argv[1:])
