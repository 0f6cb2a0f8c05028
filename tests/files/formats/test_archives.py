import numpy as np
import openpyxl
import pytest

from steelyard import InputError
from steelyard.files import read_table


def test_arrays_of_any_shape_and_byte_order(tmp_path):
    logits = np.array([[0.5, 1], [2, -1]])
    np.savez_compressed(tmp_path / "a.npz", logits=logits.astype(np.float16), label=np.array([[1], [0]], ">i4"))
    table = read_table(tmp_path / "a.npz")
    assert table.column("logits").vectors().tolist() == logits.tolist()
    assert table.column("label").texts() == ["1", "0"]
    np.save(tmp_path / "a.npy", np.asfortranarray(logits))
    assert read_table(tmp_path / "a.npy").column(1).vectors().tolist() == logits.tolist()


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", label=np.array([{"a": 1}], object))
    with pytest.raises(InputError, match="pickle"):
        read_table(tmp_path / "a.npz").column("label").labels()


def test_sheets_are_chosen_and_cells_placed(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Only a note"])
    for name in ("Dev", "Test"):
        sheet = book.create_sheet(name)
        for row in [[], [None, "label", "score"], [None, 1, 0.5], [], [None, 0, "#DIV/0!"], [None, 1, 0.1]]:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"\['Dev', 'Test'\]; choose with sheet="):
        read_table(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", sheet="test")
    assert table.column("label").texts() == ["1", "0", "1"]
    assert "errors such as #N/A" in table.warnings[0]
    with pytest.raises(InputError, match=r"sheet 'Test', row 5, column 3 \('score'\)"):
        table.column("score").numbers()
