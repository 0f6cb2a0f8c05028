"""The public surface as text, a line for each name. `python -m tests.surface` writes it to tests/stored/surface.txt.

Of the Python names, only those that the manual shows are promised. The source is read, not imported, so that no trainer
need be installed.
"""

import re
from pathlib import Path

import griffe
import typer

import steelyard as sy
from steelyard.cli.main import build_app
from steelyard.inputs.keywords import FIELDS, OPTIONS
from steelyard.runner.settings import READING, shared_options, task_options

PINNED = Path(__file__).with_name("stored") / "surface.txt"
ROOT = Path(__file__).parents[1]
TRAINERS = ("accelerate", "composer", "lightning", "paddle", "transformers")
PACKAGES = ("files", "metrics", "nested", "parity", "testing", "text", "vision", "integrations")
MODULES = (*PACKAGES, *(f"integrations.{trainer}" for trainer in TRAINERS))
# Classes that users are handed, and do not make.
HANDED = {
    "Batch",
    "Column",
    "Encoded",
    "Labels",
    "LayersResult",
    "Record",
    "Report",
    "Result",
    "Sentences",
    "Table",
    "ValidationPass",
}
# Classes of which users need only these members: the rest serve Steelyard itself, or a trainer.
ONLY = {
    "Batch": "size __contains__ __getitem__ examples positions flag note",
    "ClassScores": "",
    "Direction": "higher",
    "IndexRecorder": "",
    "Monitor": "name label",
    "Policy": "name limits",
    "Positions": "take numbers rows",
    "Rows": "__getitem__ __len__ offsets weight entry_weight facts totals",
    "Steelyard": "validation state_dict load_state_dict",
    "Timestamp": "epoch batch",
}
PLUMBING = {"__init__", "__post_init__", "__slots__", "__repr__", "__str__", "__deepcopy__", "__getstate__"}
STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def signature(parameters):
    parts = []
    for parameter in parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and not any(part[0] == "*" for part in parts):
            parts.append("*")
        if parameter.kind in STARS:
            parts.append(STARS[parameter.kind] + parameter.name)
        elif parameter.name not in ("self", "cls"):
            parts.append(parameter.name if parameter.default is None else f"{parameter.name}={parameter.default}")
    return f"({', '.join(parts)})"


def is_public(name):
    return not name.startswith("_") or (name.endswith("__") and name not in PLUMBING)


def members(cls):
    names = ONLY[cls.name].split() if cls.name in ONLY else filter(is_public, cls.all_members)
    return {name: cls.all_members[name] for name in sorted(names)}


def describe(name, thing, made_by_users=True):
    if not thing.is_class:
        yield name + (signature(thing.parameters) if thing.is_function else "")
        return
    yield name + (signature(thing.parameters) if made_by_users and thing.name not in HANDED else "")
    if not any(base.name == "Metric" for base in thing.mro()):  # of a metric, users touch only the arguments
        for own, member in members(thing).items():
            yield from describe(f"{name}.{own}", member)


def exported(module):
    if module.exports is not None:
        return [str(name) for name in module.exports]
    return [name for name, own in module.members.items() if is_public(name) and not (own.is_alias or own.is_attribute)]


def python_names():
    package = griffe.load("steelyard", search_paths=[Path(sy.__file__).parents[1]], allow_inspection=False)
    lazy = {"": sy, "text": sy.text, "testing": sy.testing}
    found = {}
    for path in ("", *MODULES):
        module = package[path] if path else package
        for name in lazy[path].__all__ if path in lazy else exported(module):
            thing = module[name].final_target if module[name].is_alias else module[name]
            if not thing.is_module:
                found[f"{module.path}.{name}"] = thing
    for name, thing in sorted(found.items()):
        yield from describe(name, thing)
    for thing in sorted(results(package, found.values()), key=lambda thing: thing.name):
        yield from describe(f"result {thing.name}", thing, made_by_users=False)


def results(package, things):
    """The classes that users are handed without importing them."""
    known, waiting, handed = {thing.path for thing in things}, list(things), []
    while waiting:
        thing = waiting.pop()
        if thing.is_class:
            if not thing.path.startswith(("steelyard.metrics", "steelyard.metrics.protocol")):
                waiting += members(thing).values()
            continue
        parts = thing.annotation.iterate(flat=True) if isinstance(thing.annotation, griffe.Expr) else ()
        for path in (part.canonical_path for part in parts if isinstance(part, griffe.ExprName)):
            if path.startswith("steelyard."):
                named = package[path.removeprefix("steelyard.")]
                named = named.final_target if named.is_alias else named
                if named.is_class and named.path not in known:
                    known.add(named.path)
                    waiting.append(named)
                    handed.append(named)
    return handed


def command_names():
    for name, command in sorted(typer.main.get_command(build_app()).commands.items()):
        for parameter in command.params:
            words = parameter.opts + parameter.secondary_opts
            if not getattr(parameter, "hidden", False):
                yield f"$ steelyard {name} {' '.join(words)}"


def shown_in_manual(lines, root=ROOT):
    """The lines whose last name stands in the manual's code, and the special methods of their classes."""
    pages = [
        path.read_text() for path in (root / "README.md", *(root / "docs").rglob("*.md")) if path.stem != "architecture"
    ]
    code = " ".join(piece for page in pages for piece in re.findall(r"```.*?```|`[^`]+`", page, re.DOTALL))
    words = set(re.findall(r"\w+", code))
    for line in lines:
        name = re.split(r"[ .]", line.partition("(")[0])[-1]
        if name in words or name.startswith("__"):
            yield line


def surface():
    return [
        *shown_in_manual(python_names()),
        *command_names(),
        *(f"metric {name}" for name in sorted(sy.metrics.names())),
        *(f"input {name}" for name in sorted(FIELDS | OPTIONS)),
        *(f"task option {name}" for name in ("task", *task_options(), *shared_options(), *READING)),
    ]


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
