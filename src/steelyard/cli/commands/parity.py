"""`steelyard parity`: judge tensor files."""

from __future__ import annotations

import dataclasses
import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from steelyard.cli.options import VERDICT_STATUS, Json, several
from steelyard.errors import InputError
from steelyard.render.console import print_json, tell
from steelyard.render.junit import junit_xml
from steelyard.render.progress import showing_progress
from steelyard.utils.atomic import atomic_write

EXAMPLES = """
steelyard parity --candidate kernel.safetensors --baseline torch.safetensors --golden float64.safetensors
steelyard parity --candidate npu/ --baseline gpu/ --golden cpu64/ --junit parity.xml
steelyard parity --candidate out.bin --dtype float16 --baseline ref.npy --atol 0.001  # with no golden
"""

Option = typer.Option


def command(
    candidate: Annotated[
        Path | None, Option(metavar="PATH", help="The tensors to judge, as a file or a folder.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="PATH", help="The tensors of a trusted run at the same precision.")
    ] = None,
    golden: Annotated[
        Path | None, Option(metavar="PATH", help="The tensors of a run on the same inputs at a higher precision.")
    ] = None,
    policy: Annotated[
        str, Option(metavar="NAME", help="The limits to judge by: default, quantized, classic, L0, L1 or L2.")
    ] = "default",
    atol: Annotated[
        float | None, Option(metavar="NUMBER", help="An absolute tolerance to use in place of a policy.")
    ] = None,
    rtol: Annotated[
        float | None, Option(metavar="NUMBER", help="A relative tolerance to use in place of a policy.")
    ] = None,
    limit: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Override a limit of the policy.")] = None,
    warn: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Warn, without failing, when a measure passes this lower limit."),
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="The tensors to leave out, by name or by pattern.")
    ] = None,
    round_wider: Annotated[
        bool, Option("--round-wider", help="Round a candidate of a wider dtype to the baseline's before judging it.")
    ] = False,
    dtype: Annotated[
        str | None, Option(metavar="DTYPE", help="The dtype of the candidate's and the baseline's raw .bin files.")
    ] = None,
    golden_dtype: Annotated[
        str | None, Option(metavar="DTYPE", help="The dtype of the golden's raw .bin files.")
    ] = None,
    shape: Annotated[
        str | None,
        Option(metavar="N,...", help="The shape of raw .bin files, such as 64,256, if no other file gives it."),
    ] = None,
    stored: Annotated[
        Path | None, Option(metavar="FILE", help="Judge an earlier --json output again, without its tensors.")
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="The number of threads. It does not change the result.")
    ] = None,
    details: Annotated[bool, Option("--details", help="Show all measures of every tensor.")] = False,
    junit: Annotated[
        Path | None, Option(dir_okay=False, metavar="FILE", help="Also write JUnit XML to this file.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML page to this file.")] = None,
    as_json: Json = False,
) -> None:
    """Judge whether a kernel's saved outputs are as accurate as those of a trusted baseline.

    It reads safetensors, .npy, .npz, torch and raw .bin files, and folders of them. The exit status is
    0 for pass, 1 for fail and 3 for inconclusive.
    """
    from steelyard.parity import judge
    from steelyard.parity.checking import check_named
    from steelyard.parity.policies import Policy
    from steelyard.parity.tensor_files import RawLayout, open_sides
    from steelyard.render.terminal import show

    limits: dict[str, Any] = _numbers(limit, "--limit")
    limits |= {name: value for name, value in (("atol", atol), ("rtol", rtol)) if value is not None}
    chosen = Policy.of(policy, limits, _numbers(warn, "--warn"))
    if junit and junit.suffix.lower() != ".xml" and junit.is_file():
        raise InputError(f"--junit would replace {junit}; give a name that ends in .xml")
    if out:
        from steelyard.render.page import check_path
        from steelyard.runs.pages import page

        check_path(out)
    if stored and not (candidate or baseline or golden or exclude or round_wider):
        result = judge(_read_json(stored), policy=policy, warn=chosen.warn, **limits)
    elif candidate and not stored:
        own = RawLayout(dtype, _shape(shape))
        wide = RawLayout(golden_dtype, own.shape, "--golden-dtype")
        given = (("candidate", candidate, own), ("baseline", baseline, own), ("golden", golden, wide))
        with showing_progress("parity", unit="tensors", if_slow=True) as progress:
            progress.step("opening the files")
            sides = open_sides({word: (path, layout) for word, path, layout in given if path})
            progress.step("measuring")
            result = check_named(sides, chosen, several(exclude), threads, progress, round_wider=round_wider)
        skipped = [f"{path} is not a tensor file, and was left out" for side in sides.values() for path in side.skipped]
        result = dataclasses.replace(result, warnings=(*result.warnings, *skipped))
    else:
        raise InputError("give --candidate with --baseline and --golden, or else --stored alone")
    if junit:
        with atomic_write(junit) as scratch:
            scratch.write_bytes(junit_xml(result))
    if out:
        page(result).save(out)
    for written in filter(None, (junit, out)):
        tell(f"wrote {written}")
    if as_json:
        print_json(result.to_json())
    else:
        show(result.to_document(table=True, details=details))
    raise typer.Exit(VERDICT_STATUS[result.verdict])


def _numbers(pairs: list[str] | None, option: str) -> dict[str, float]:
    numbers = {}
    for pair in several(pairs):
        name, _, value = pair.partition("=")
        try:
            numbers[name.strip().replace("-", "_")] = float(value)
        except ValueError:
            raise InputError(f"{option} takes NAME=VALUE, such as rms_ratio=3, not {pair!r}") from None
    return numbers


def _shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    lengths = [part for part in re.split(r"[,x\s()\[\]]+", text) if part]
    if not all(length.isdecimal() for length in lengths):
        raise InputError(f"--shape takes lengths such as 64,256, not {text!r}")
    return tuple(map(int, lengths))


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        advice = "--stored takes a file of what `steelyard parity --json` printed"
        raise InputError(f"cannot read {path} ({error}); {advice}") from None
