import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from steelyard import InputError
from steelyard.arrays import from_numpy, to_numpy
from steelyard.parity.formats import parse_dtype
from steelyard.parity.tensor_files import RawLayout, TensorFiles, open_sides

WRITERS = {
    "x.safetensors": lambda path, array: save_file({"x": from_numpy(array, "torch")}, path),
    "x.npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
    "x.npz": lambda path, array: np.savez(path, x=array),
    "packed.npz": lambda path, array: np.savez_compressed(path, x=array),
    "x.pt": lambda path, array: torch.save(from_numpy(array, "torch"), path),
    "old.pth": lambda path, array: torch.save(
        {"x": from_numpy(array, "torch")}, path, _use_new_zipfile_serialization=False
    ),
    "pytorch_model.bin": lambda path, array: torch.save({"x": from_numpy(array, "torch")}, path),
    "x.bin": lambda path, array: path.write_bytes(array.tobytes()),
}
VALUES = np.random.default_rng(0).uniform(0, 9, (30, 20))


def read(path, *layout):
    return {name: to_numpy(tensor) for name, tensor in TensorFiles(path, RawLayout(*layout)).items()}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("dtype", ["fp64", "fp16", "bf16", "float8_e4m3fn", "float8_e5m2", "complex64", "int8", "bool"])
def test_every_kind_of_file_gives_back_its_bits(tmp_path, name, dtype):
    if name == "old.pth" and "float8" in dtype:
        dtype = "float32"  # torch's old format cannot hold float8
    array = VALUES.astype(parse_dtype(dtype))
    WRITERS[name](tmp_path / name, array)
    (found,) = read(tmp_path / name, dtype, (30, 20)).values()
    assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: data[:20], lambda data: b"", lambda data: b"a,b\n1,2\n" * 9]
)
def test_a_cut_or_foreign_file_gets_an_error_that_names_it(tmp_path, name, damage):
    path = tmp_path / name
    WRITERS[name](path, VALUES)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name}.*cut short"):
        read(path, "float64", (30, 20))


def test_no_code_in_a_file_is_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"x": Touch()}, tmp_path / "a.pt")
    (tmp_path / "b.pt").write_bytes(pickle.dumps(Touch(), 2))
    np.save(tmp_path / "c.npy", np.array([Touch()]))
    for name in ("a.pt", "b.pt", "c.npy"):
        with pytest.raises(InputError, match="never loaded"):
            read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["x.safetensors", "x.npy", "x.npz", "packed.npz", "x.bin"])
def test_files_are_mapped(tmp_path, name):
    WRITERS[name](tmp_path / name, VALUES)
    (array,) = read(tmp_path / name, "float64").values()
    while not isinstance(array, np.memmap) and array is not None:
        array = array.base
    assert array is not None


def test_a_file_that_does_not_say_its_dtype_needs_to_be_told(tmp_path):
    np.save(tmp_path / "x.npy", VALUES.astype(ml_dtypes.bfloat16))
    VALUES.tofile(tmp_path / "x.bin")
    for name in ("x.npy", "x.bin"):
        with pytest.raises(InputError, match="--dtype"):
            read(tmp_path / name)


def test_a_folder_names_its_tensors_by_path(tmp_path):
    (tmp_path / "block").mkdir()
    for name in ("10", "9"):
        np.save(tmp_path / "block" / name, VALUES)
    np.savez(tmp_path / "head", w=VALUES, empty=VALUES[:0], one=VALUES[0, 0])
    VALUES.astype(np.float16).tofile(tmp_path / "raw.1.float16.30x20.bin")
    (tmp_path / "notes.txt").touch()
    (tmp_path / "._9.npy").touch()
    shapes = {name: array.shape for name, array in read(tmp_path).items()}
    assert list(shapes) == ["block/9", "block/10", "head/w", "head/empty", "head/one", "raw.1"]
    assert (shapes["raw.1"], shapes["head/one"]) == ((30, 20), ())
    assert TensorFiles(tmp_path, RawLayout()).skipped == [tmp_path / "notes.txt"]
    np.save(tmp_path / "raw.1.npy", VALUES)
    with pytest.raises(InputError, match="two files"):
        read(tmp_path)


def test_a_lone_tensor_takes_the_name_that_another_side_gives_it(tmp_path):
    for name in ("x.npy", "x.safetensors"):
        WRITERS[name](tmp_path / name, VALUES)
    sides = open_sides({name: (tmp_path / name, RawLayout()) for name in ("x.npy", "x.safetensors")})
    assert [list(side) for side in sides.values()] == [["x"], ["x"]]


def test_nothing_to_read_is_an_error(tmp_path):
    for path, words in ((tmp_path, "holds no tensors"), (tmp_path / "absent.npy", "does not exist")):
        with pytest.raises(InputError, match=words):
            read(path)


def test_a_raw_file_without_a_shape_takes_that_of_another_side(tmp_path):
    for name in ("x.bin", "x.npy"):
        WRITERS[name](tmp_path / name, VALUES)
    for other, shape in (("x.npy", (30, 20)), ("x.bin", (600,))):
        sides = open_sides(
            {"a": (tmp_path / "x.bin", RawLayout("float64")), "b": (tmp_path / other, RawLayout("float64"))}
        )
        assert sides["a"]["output"].shape == shape


def test_links_in_a_folder_are_followed(tmp_path):
    for name in ("side", "elsewhere"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "x", VALUES)
    (tmp_path / "side/block").symlink_to(tmp_path / "elsewhere")
    assert list(read(tmp_path / "side")) == ["block/x", "x"]
    (tmp_path / "side/gone.npy").symlink_to(tmp_path / "gone.npy")
    with pytest.raises(InputError, match=r"gone\.npy"):
        read(tmp_path / "side")
