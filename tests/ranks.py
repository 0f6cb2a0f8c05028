"""Run a function or a script on real gloo processes, on loopback.

    def scenario(rank, size):                # at the top level of its module; the process group is running
        return {"seen": rank}                # any value that JSON can hold

    outcomes = run_ranks(scenario, 3)        # one Outcome a rank: .value, or .error and .message

Starting the processes costs seconds, so run many scenarios in one launch: `run_scenarios([first, second], 3)`
returns the outcomes by function name, and `attempt(work)` turns an exception into a value.
"""

import contextlib
import importlib.util
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import asdict, dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Outcome:
    """How a function ended on one rank. `error` is the exception's class name, or "Died" if the process did."""

    value: object = None
    error: str | None = None
    message: str = ""
    seconds: float = 0.0
    trace: str = field(default="", repr=False)


def values(outcomes):
    """Each rank's value, where no rank should have failed."""
    for rank, outcome in enumerate(outcomes):
        assert outcome.error is None, f"rank {rank}: {outcome.error}: {outcome.message}\n{outcome.trace}"
    return [outcome.value for outcome in outcomes]


def attempt(work, *arguments):
    """The fields of the Outcome of a call, as a dict."""
    start = time.monotonic()
    try:
        outcome = Outcome(work(*arguments))
    except Exception as error:
        outcome = Outcome(error=type(error).__name__, message=str(error), trace=traceback.format_exc())
    outcome.seconds = time.monotonic() - start
    return asdict(outcome)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_script(arguments, size, *, timeout=240, env=None):
    """Run `python ARGUMENTS...` once a rank, with the variables that torchrun sets. Returns CompletedProcesses.

    A rank that is still running after `timeout` seconds is killed.
    """
    shared = {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": str(size),
        "LOCAL_WORLD_SIZE": str(size),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        **(env or {}),
    }
    command = [sys.executable, *map(str, arguments)]
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as stack:
        running = []
        for rank in range(size):
            out, err = (stack.enter_context(tempfile.TemporaryFile("w+", errors="replace")) for _ in range(2))
            variables = {**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)}
            process = stack.enter_context(subprocess.Popen(command, env=variables, stdout=out, stderr=err))
            stack.callback(process.kill)
            running.append((process, out, err))
        finished = []
        for process, out, err in running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            process.kill()
            out.seek(0)
            err.seek(0)
            finished.append(subprocess.CompletedProcess(command, process.wait(), out.read(), err.read()))
        return finished


def run_scenarios(functions, size, *arguments, timeout=240, env=None):
    """Call each `function(rank, size, *arguments)` in turn in one launch. Returns {name: [Outcome a rank]}.

    The ranks meet at a barrier after each function but the last, so only the last may kill a rank.
    """
    with tempfile.TemporaryDirectory() as folder:
        plan = {"functions": [[inspect.getfile(f), f.__name__] for f in functions], "arguments": arguments}
        processes = run_script([__file__, folder, json.dumps(plan, default=str)], size, timeout=timeout, env=env)

        def read(name, rank):
            path = Path(folder, f"{name}.{rank}")
            if path.exists():
                return Outcome(**json.loads(path.read_text()))
            return Outcome(error="Died", message=f"status {processes[rank].returncode}", trace=processes[rank].stderr)

        return {f.__name__: [read(f.__name__, rank) for rank in range(size)] for f in functions}


def run_ranks(function, size, *arguments, **options):
    """Call `function(rank, size, *arguments)` on `size` processes. Returns one Outcome a rank."""
    return run_scenarios([function], size, *arguments, **options)[function.__name__]


def run_paddle(arguments, size, *, timeout=240):
    """Run `python ARGUMENTS...` once a rank, with the variables that `paddle.distributed.init_parallel_env` reads.

    Paddle listens on every interface, so the ranks get a network namespace that has only loopback. Its own launcher
    is not used, as it would end the survivors of a killed rank before they could report.
    """
    ports = range(6170, 6170 + size)
    variables = {
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_DISTRI_BACKEND": "gloo",
        "PADDLE_MASTER": "127.0.0.1:6170",
        "PADDLE_TRAINERS_NUM": str(size),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(f"127.0.0.1:{port}" for port in ports),
    }
    starts = "".join(
        f'PADDLE_TRAINER_ID={rank} PADDLE_CURRENT_ENDPOINT=127.0.0.1:{port} timeout -s KILL {timeout} "$@" & '
        for rank, port in enumerate(ports)
    )
    shell = ["unshare", "-rn", "sh", "-ec", f"ip link set lo up; {starts} wait", "sh"]
    subprocess.run([*shell, sys.executable, *map(str, arguments)], cwd=ROOT, env=variables, check=True)


def die():
    """End this rank as the kernel's out-of-memory killer would."""
    os.kill(os.getpid(), signal.SIGKILL)


def _load(path):
    name = f"scenarios_{Path(path).stem}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _serve(folder, plan):
    import torch.distributed as dist

    functions = [getattr(_load(path), name) for path, name in plan["functions"]]
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    for function in functions:
        dist.barrier()
        outcome = attempt(function, rank, size, *plan["arguments"])
        text = json.dumps(outcome, default=lambda value: value.tolist() if hasattr(value, "tolist") else repr(value))
        Path(folder, f"{function.__name__}.{rank}").write_text(text)
    with contextlib.suppress(RuntimeError, ValueError):  # rank 0 hosts the store, so it must not go first
        dist.barrier()


if __name__ == "__main__":
    sys.path[0] = str(ROOT)  # not tests/, whose folders would hide packages of the same name
    _serve(sys.argv[1], json.loads(sys.argv[2]))
