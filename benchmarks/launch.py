"""Run the calling benchmark again on several ranks."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from tests.ranks import run_script


def launch(size, arguments=None):
    """Run this script on `size` gloo ranks on loopback, and pass on what they print."""
    for process in run_script([sys.argv[0], *(arguments or sys.argv[1:])], size, timeout=1800):
        print(process.stdout, end="", flush=True)
        if process.returncode:
            sys.exit(process.stderr)
