"""Running the command: in this process, which saves importing torch again, or in one that the test can watch."""

import contextlib
import functools
import io
import json
import os
import signal
import subprocess
import sys
from unittest import mock

import psutil

from steelyard.cli.main import main
from tests.ranks import ROOT


def call(*arguments):
    """The command, in this process, as a CompletedProcess."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    argv = mock.patch.object(sys, "argv", ["steelyard", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def json_of(process):
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@contextlib.contextmanager
def started(*arguments, **variables):
    """The command in a process of its own, which is killed if it outlasts the block."""
    command = [sys.executable, "-m", "steelyard", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heed_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    options = {"cwd": ROOT, "env": {**os.environ, **variables}, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen(command, **options, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def running(processes):
    """Those that still run after a generous wait. A zombie has ended, and waits only for init to notice."""
    for _ in range(100):
        alive = []
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        if not alive:
            break
        psutil.wait_procs(alive, timeout=0.2)
    return alive
