"""Tensors in files and folders, mapped into memory and opened one at a time."""

from __future__ import annotations

import functools
import glob
import io
import json
import math
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors

from steelyard.arrays import Array, is_array
from steelyard.errors import InputError, require
from steelyard.parity.formats import SAFETENSORS_DTYPES, parse_dtype
from steelyard.parity.tensors import DEFAULT_NAME, named

Opener = Callable[[], Any]
_UNNAMED = ""
_LONGEST_NPY_HEADER = 1 << 14  # NumPy reads at most 10,000 bytes of one
_SHARD = re.compile(r"(?P<stem>.+)-(?P<number>\d+)-of-(?P<count>\d+)")
_RAW_NAME = re.compile(
    r"(?P<name>.+)\.(?P<dtype>(?:b?float|u?int|complex|bool|fp|bf)\w*)(?:\.(?P<shape>\d+(?:x\d+)*))?"
)


@dataclass(frozen=True)
class RawLayout:
    """What the user says of files that do not say it themselves, and the option that says the dtype."""

    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    option: str = "--dtype"


@dataclass(frozen=True)
class _Shapeless:
    """The values of a raw file whose shape nobody gave."""

    flat: Array


class TensorFiles(Mapping[str, Any]):
    """The tensors of a file or a folder, by name. In a folder, a name begins with its file's path."""

    def __init__(self, path: Path, layout: RawLayout) -> None:
        self.skipped: list[Path] = []
        """Files of the folder that are of no known kind."""
        self.others: list[TensorFiles] = []
        """The other sides, which may know the shape of a raw file."""
        if not path.exists():
            raise InputError(f"{path} does not exist; name a tensor file, or a folder of them")
        self._is_folder = path.is_dir()
        self._openers = self._list_folder(path, layout) if self._is_folder else _list_file(path, layout)
        if not self._openers:
            raise InputError(f"{path} holds no tensors; the kinds of file known are {', '.join(_READERS)}")
        self.unnamed = _UNNAMED in self._openers
        """Whether this is one tensor in a file that has no place for a name."""
        self.rename_unnamed(DEFAULT_NAME)

    def rename_unnamed(self, name: str) -> None:
        """Give the one tensor of such a file a name."""
        if self.unnamed:
            self._openers = dict.fromkeys([name], *self._openers.values())

    def _list_folder(self, folder: Path, layout: RawLayout) -> dict[str, Opener]:
        openers: dict[str, Opener] = {}
        # Unlike `Path.rglob`, this follows links to folders, and leaves hidden files out.
        found = glob.glob("**", root_dir=folder, recursive=True)  # noqa: PTH207
        shards: dict[tuple[str, int], list[dict[str, Opener]]] = {}
        for relative in map(Path, sorted(found, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(20), name))):
            if (path := folder / relative).is_dir() or path.name.endswith(".index.json"):
                continue
            if path.suffix.lower() not in _READERS:
                self.skipped.append(path)
                continue
            described = _RAW_NAME.fullmatch(path.stem) if _READERS[path.suffix.lower()] is _raw else None
            stem = relative.with_name(described["name"] if described else path.stem).as_posix()
            tensors = _list_file(path, layout)
            if shard := _SHARD.fullmatch(stem):
                earlier = shards.setdefault((shard["stem"], int(shard["count"])), [])
                # The shards of a checkpoint share no name. Those of ranks' outputs do, and then stay apart.
                if _UNNAMED not in tensors and not any(tensors.keys() & other.keys() for other in earlier):
                    stem = shard["stem"]
                earlier.append(tensors)
            for key, opener in tensors.items():
                name = f"{stem}/{key}" if key else stem
                if name in openers:
                    raise InputError(
                        f"two files in {folder} hold a tensor named {name!r}; remove or rename {path.name}"
                    )
                openers[name] = opener
        for (stem, count), held in shards.items():
            if len(held) < count:
                raise InputError(f"{folder} has only {len(held)} of the {count} shards of {stem}; fetch the rest")
        return openers

    def names_within_file(self) -> dict[str, str]:
        """Map each name to its part after the file's, if all tensors lie in one file or sharded checkpoint."""
        stem = next(iter(self)).partition("/")[0] + "/"
        in_one_file = self._is_folder and all(name.startswith(stem) for name in self)
        return {name: name.removeprefix(stem) if in_one_file else name for name in self}

    def rename(self, names: Mapping[str, str]) -> None:
        """Rename every tensor, given a mapping from old names to new ones."""
        self._openers = {names[name]: opener for name, opener in self._openers.items()}

    def __getitem__(self, name: str) -> Any:
        tensor = self._openers[name]()
        if not isinstance(tensor, _Shapeless):
            return tensor
        others = (side._openers[name]() for side in self.others if name in side)
        shapes = (other.shape for other in others if is_array(other) and math.prod(other.shape) == tensor.flat.size)
        return tensor.flat.reshape(next(shapes, -1))

    def __contains__(self, name: object) -> bool:
        return name in self._openers

    def __iter__(self) -> Iterator[str]:
        return iter(self._openers)

    def __len__(self) -> int:
        return len(self._openers)


def open_sides(paths: Mapping[str, tuple[Path, RawLayout]]) -> dict[str, TensorFiles]:
    """Open each side. A tensor without a name takes that of another side's only one; a raw one, also its shape."""
    sides = {word: TensorFiles(*given) for word, given in paths.items()}
    # A checkpoint's folder goes with the same weights in a file, or in a folder whose file has another name.
    shorter = [side.names_within_file() for side in sides.values()]
    if not set.intersection(*map(set, sides.values())) and set.intersection(*(set(n.values()) for n in shorter)):
        for side, names in zip(sides.values(), shorter, strict=True):
            side.rename(names)
    name = next((name for side in sides.values() if len(side) == 1 and not side.unnamed for name in side), DEFAULT_NAME)
    for side in sides.values():
        side.rename_unnamed(name)
        side.others = [other for other in sides.values() if other is not side]
    return sides


def _list_file(path: Path, layout: RawLayout) -> dict[str, Opener]:
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path} is not a known kind of tensor file; save it as one of {', '.join(_READERS)}")
    openers = _with_file_errors(path, reader, path, layout)
    return {name: functools.partial(_with_file_errors, path, opener) for name, opener in openers.items()}


def _with_file_errors(path: Path, work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except InputError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check its permissions, or its link") from error
    except (ValueError, EOFError, struct.error, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is cut short, or is not a {path.suffix} file ({error}); write it again") from error


def map_array(
    file: Path | IO[bytes], dtype: np.dtype[Any], offset: int, shape: tuple[int, ...], order: Any = "C"
) -> Array:
    """Return an array that reads the file as it is used."""
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(file, dtype, "r", offset, (math.prod(shape),))).reshape(shape, order=order)


def _safetensors(path: Path, _: RawLayout) -> dict[str, Opener]:
    # The library checks the header and the length. It is not asked for tensors, since without a framework it copies
    # each into memory and cannot give float8. It does not tell their offsets either, so the header is read here.
    with path.open("rb") as file, safetensors.safe_open(path, "numpy"):
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)

    def opener(name: str) -> Array:
        entry = header[name]
        if entry["dtype"] not in SAFETENSORS_DTYPES:
            raise InputError(f"{name} in {path} has the dtype {entry['dtype']}, which cannot be judged; exclude it")
        dtype = parse_dtype(SAFETENSORS_DTYPES[entry["dtype"]])
        return map_array(path, dtype, 8 + length + entry["data_offsets"][0], tuple(entry["shape"]))

    return {name: functools.partial(opener, name) for name in header}


def _map_npy(file: IO[bytes], path: Path, layout: RawLayout) -> Array:
    """Map the .npy data that starts at the file's position, with NumPy's own readers of the header.

    `np.load(mmap_mode=)` maps no member of an .npz, and cannot read the "<f1" that `np.save` writes for float8_e5m2.
    """
    start, head = file.tell(), file.read(_LONGEST_NPY_HEADER)
    is_e5m2 = b"{'descr': '<f1'" in head[:32]
    header = io.BytesIO(head.replace(b"<f1", b"|u1", 1) if is_e5m2 else head)
    version = np.lib.format.read_magic(header)
    read: Any = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(header)
    dtype = parse_dtype("float8_e5m2") if is_e5m2 else dtype
    if dtype.hasobject or dtype.names:
        raise InputError(f"{path} holds Python objects or records, which are never loaded; save plain arrays")
    if dtype.kind == "V":
        if layout.dtype is None or parse_dtype(layout.dtype).itemsize != dtype.itemsize:
            raise InputError(
                f"{path} holds {dtype.itemsize}-byte values of a dtype that NumPy cannot name, such as bfloat16 or "
                f"float8; say which with {layout.option}"
            )
        dtype = parse_dtype(layout.dtype)
    return map_array(file, dtype, start + header.tell(), shape, "F" if fortran else "C")


def _npy(path: Path, layout: RawLayout) -> dict[str, Opener]:
    def opener() -> Array:
        with path.open("rb") as file:
            return _map_npy(file, path, layout)

    return {_UNNAMED: opener}


def _npz(path: Path, layout: RawLayout) -> dict[str, Opener]:
    def opener(member: zipfile.ZipInfo) -> Array:
        if member.compress_type != zipfile.ZIP_STORED:  # unpacked to disk, where it takes no memory
            with zipfile.ZipFile(path) as archive, archive.open(member) as packed, tempfile.TemporaryFile() as plain:
                shutil.copyfileobj(packed, plain)
                plain.seek(0)
                return _map_npy(plain, path, layout)
        with path.open("rb") as file:
            file.seek(member.header_offset + 26)  # to the lengths of the two fields that precede the data
            file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
            return _map_npy(file, path, layout)

    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    return {member.filename.removesuffix(".npy"): functools.partial(opener, member) for member in members}


def _torch(path: Path, _: RawLayout) -> dict[str, Opener]:
    torch = require("torch", "text")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # torch raises many kinds, and its message advises running the file's code
        raise InputError(
            f"{path} is cut short, is not a torch file, or holds objects other than tensors and containers, which "
            f"are never loaded ({type(error).__name__}); save the tensors alone, or a state_dict"
        ) from error
    tensors = {_UNNAMED: content} if torch.is_tensor(content) else named(content)
    return {name: functools.partial(tensors.get, name) for name in tensors}


def _raw(path: Path, layout: RawLayout) -> dict[str, Opener]:
    described = _RAW_NAME.fullmatch(path.stem)
    with path.open("rb") as file:
        head = file.read(12)
    if head == _OLD_TORCH or (head.startswith(b"PK\x03\x04") and zipfile.is_zipfile(path)):
        return _torch(path, layout)
    name = described["dtype"] if described else layout.dtype
    if name is None:
        raise InputError(f"{path} is raw bytes: give {layout.option} and --shape, or name it like x.float16.64x256.bin")
    dtype, size = parse_dtype(name), path.stat().st_size
    shape = tuple(map(int, described["shape"].split("x"))) if described and described["shape"] else layout.shape
    lengths = (size // dtype.itemsize,) if shape is None else shape
    if (needed := math.prod(lengths) * dtype.itemsize) != size:
        raise InputError(
            f"{path} has {size:,} bytes, but {list(lengths)} of {dtype.name} takes {needed:,}; "
            f"it is cut short, or {layout.option} or --shape is wrong"
        )
    opener = functools.partial(map_array, path, dtype, 0, lengths)
    return {_UNNAMED: (lambda: _Shapeless(opener())) if shape is None else opener}


_OLD_TORCH = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8"
_READERS: dict[str, Callable[[Path, RawLayout], dict[str, Opener]]] = {
    ".safetensors": _safetensors,
    ".npy": _npy,
    ".npz": _npz,
    **dict.fromkeys((".pt", ".pth", ".ckpt"), _torch),
    **dict.fromkeys((".bin", ".raw"), _raw),
}
