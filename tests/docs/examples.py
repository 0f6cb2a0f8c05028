"""Run a page's examples in order, and compare what they print with what the page shows.

CONTRIBUTING.md says what each kind of block means. The page becomes one Python script, which calls bash for the
commands and prints a mark after each step.
"""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from tests.docs.pages import blocks, commands
from tests.ranks import free_port

MARK = "@@ the step ended with status "
NUMBER = r"[-+]?\d(?:[\d,]*\d)?(?:\.\d+)?(?:e[-+]?\d+)?"


@dataclass
class Step:
    """`code` is Python that runs the `source` on the page, and prints the mark."""

    source: str
    code: str
    shown: str = ""


def _shell(command, shown=""):
    call = f"__import__('subprocess').call(['bash', '-e', '-c', {command!r}])"
    return Step(command, f"print('\\n{MARK}', {call})", shown)


def steps(text):
    found, after_python = [], False
    for block in blocks(text):
        done = f"\nprint('\\n{MARK}', 0)"
        if block.title:
            found.append(
                Step(block.title, f"__import__('pathlib').Path({block.title!r}).write_text({block.text!r}){done}")
            )
        elif block.language == "python":
            found.append(Step(block.text, block.text + done))
        elif block.language == "text" and after_python and "\n\n" not in block.before:
            found[-1].shown = block.text
        elif block.language == "sh":
            found.append(_shell(block.text))
        elif block.language == "console":
            found += [_shell(*pair) for pair in commands(block.text)]
        after_python = block.language == "python" and not block.title
    return found


def _close(shown, real):
    shown, real = (Decimal(number.replace(",", "")) for number in (shown, real))
    last_digit = 10.0 ** shown.as_tuple().exponent
    return math.isclose(shown, real, rel_tol=0.02, abs_tol=1.01 * last_digit if last_digit < 0.1 else 0)


def _same_line(shown, real):
    """Whether the lines agree, but for spaces, for what `...` leaves out, and for 2% of a number."""
    parts = re.split(f"({NUMBER}|\\.\\.\\.)", " ".join(shown.split()))
    numbers = [part for part in parts[1::2] if part != "..."]
    pattern = "".join(
        re.escape(part) if at % 2 == 0 else ".*?" if part == "..." else f"({NUMBER})" for at, part in enumerate(parts)
    )
    match = re.fullmatch(pattern, " ".join(real.split()))
    return match is not None and all(map(_close, numbers, match.groups()))


def first_missing_line(shown, real):
    """The first line shown that the real output lacks after the lines before it, or None."""
    remaining = iter(real.splitlines())
    for line in shown.splitlines():
        if line.strip() not in ("", "...") and not any(_same_line(line, other) for other in remaining):
            return line
    return None


def _output(script, folder):
    variables = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONUNBUFFERED": "1",
        "COLUMNS": "120",
        "GLOO_SOCKET_IFNAME": "lo",
        "PET_MASTER_ADDR": "127.0.0.1",  # torchrun's options
        "PET_MASTER_PORT": str(free_port()),
    }
    (folder / "page.py").write_text(script)
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(
            [sys.executable, "page.py"], cwd=folder, env=variables, start_new_session=True, **streams
        )
        try:
            process.wait(900)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # a page may leave a server running
        output.seek(0)
        return output.read()


def faults(text, folder):
    """Run a page in this folder, and return a message for each step that failed or printed something else."""
    planned = steps(text)
    *parts, rest = re.split(f"{MARK} (-?\\d+)\n", _output("\n".join(step.code for step in planned), folder))
    found = []
    for step, real, status in zip(planned, parts[::2], parts[1::2], strict=False):
        missing = first_missing_line(step.shown, real)
        if int(status) not in ((0, 1, 2, 3) if step.shown.strip(". \n") else (0,)):
            found.append(f"{step.source}\nended with status {status}:\n{real[-4000:]}")
        elif missing is not None:
            found.append(f"{step.source}\ndid not print\n{missing}\nbut:\n{real[-6000:]}")
    if len(parts) // 2 < len(planned):
        found.append(f"{planned[len(parts) // 2].source}\nfailed:\n{rest[-4000:]}")
    return found
