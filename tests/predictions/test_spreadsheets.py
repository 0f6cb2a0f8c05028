"""One sheet as Excel, Google Sheets and a European Excel export it, against pandas and scikit-learn."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn import metrics as oracle

NAMES = ["Region", "Actual, Q3", "Model Says", "Risk (%)", "Revenue", "Forecast"]
CLASSES = "--target 'Actual, Q3' --preds model_says --probs 'Risk (%)' --by region --skip-empty"


def sheet(rows=60):
    random = np.random.default_rng(0)
    churned = random.random(rows) < 0.4
    risk = (0.3 * churned + 0.7 * random.random(rows)).round(3)
    regions = random.choice(["North", "Île-de-France", "East, coast"], rows)
    columns = [regions, churned, risk > 0.5, risk, *(5000 * random.random((2, rows))).round(2)]
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True)))


def shown(european):
    def number(value, form):
        return format(value, form).translate(str.maketrans(",.", ".,") if european else {})

    cells = sheet()
    for name in NAMES[1:3]:
        cells[name] = np.where(cells[name], *(["WAHR", "FALSCH"] if european else ["TRUE", "FALSE"]))
    cells["Risk (%)"] = [number(100 * risk, ".1f") + ("\xa0%" if european else "%") for risk in cells["Risk (%)"]]
    for name in NAMES[4:]:
        cells[name] = [("{} €" if european else "${}").format(number(value, ",.2f")) for value in cells[name]]
    cells.loc[3, "Actual, Q3"], cells.loc[7, "Model Says"], cells.loc[9, "Risk (%)"] = "", "#NV", "#DIV/0!"
    return cells


def totals():
    return [f"{total:.2f}" for total in sheet()[NAMES[4:]].sum()]


def excel(path):
    rows = shown(european=False).to_csv(index=False, lineterminator="\r\n")
    last = ",".join(["Total,,,45.0%", *(f"${total}" for total in totals())])
    path.write_bytes(f"Review,,,,,\r\n,,,,,\r\n{rows}{last}\r\n".encode("utf-8-sig"))


def google_sheets(path):
    path.write_bytes(shown(european=False).to_csv(index=False, lineterminator="\r\n").rstrip().encode())


def european_excel(path):
    rows = shown(european=True).to_csv(index=False, sep=";", lineterminator="\r\n")
    last = ";".join(["Gesamtergebnis;;;", *(f"{total} €".replace(".", ",") for total in totals())])
    path.write_bytes(f"sep=;\r\n{rows}{last}\r\n;;;;;\r\n".encode("utf-8-sig"))


def workbook(path):
    book = openpyxl.Workbook()
    last = ["Total", None, None, 0.45, *map(float, totals())]
    for row in [["Review"], [], NAMES, *sheet().to_numpy().tolist(), last]:
        book.active.append(row)
    book.active["B7"], book.active["C11"], book.active["D13"] = None, "#N/A", "#DIV/0!"
    book.save(path)


@pytest.mark.parametrize("save", [excel, google_sheets, european_excel, workbook])
def test_an_export_scores_by_group_as_its_sheet_does(score, save):
    save(score.folder / "export")
    found = score.set(None, CLASSES, "export")
    skipped = 3 if save is google_sheets else 4  # a row of totals has no label either
    assert (found["examples"], found["skipped"]) == (57, skipped)
    assert f"{skipped} of {57 + skipped} rows were left out" in score.told
    assert ("what stands above" in score.told) == (save in (excel, workbook))
    for region, rows in sheet().drop([3, 7, 9]).groupby("Region"):
        values = {name: entry["value"] for name, entry in found["slices"]["Region"][region]["metrics"].items()}
        assert values["f1"] == pytest.approx(oracle.f1_score(rows["Actual, Q3"], rows["Model Says"]))
        assert values["cross_entropy"] == pytest.approx(oracle.log_loss(rows["Actual, Q3"], rows["Risk (%)"]))
    error = oracle.mean_absolute_error(sheet().Revenue, sheet().Forecast)
    assert score(None, "--target revenue --preds forecast", "export")["mae"] == pytest.approx(error)


@pytest.mark.parametrize("row", ["cat,", ",cat", "#N/A,cat"])
def test_an_empty_cell_names_the_option_that_leaves_it_out(score, row):
    content = f"label,pred\ncat,cat\n{row}\ndog,cat\n"
    assert "line 3" in score.refusal(content)
    assert "--skip-empty" in score.told
    assert score.set(content, "--skip-empty")["digest"] == score.set("label,pred\ncat,cat\ndog,cat\n")["digest"]


def test_skipping_keeps_the_places_of_bad_cells_and_needs_a_row_left(score):
    assert "line 5, column 2" in score.refusal("label,score\n1,NA\n0,1\n1,2\n0,x\n", "--skip-empty")
    assert "leaves none" in score.refusal("label,pred\n1,\n,0\n", "--skip-empty")


@pytest.mark.parametrize(
    "gold", ["id,label\nd,1\nc,0\nb,\na,1\n", "label,x\n1,x\n,x\n0,x\n1,x\n", "id,label\n1,1\n2,\n3,0\n4,1\n"]
)
def test_rows_are_skipped_in_both_files(score, gold):
    found = score.set("id,pred\na,1\nb,1\nc,\nd,0\n", "--gold gold --skip-empty --out out", gold=gold)
    assert (found["examples"], found["metrics"]["recall"]["value"]) == (2, 0.5)


def test_whole_numbers_that_may_be_values_and_classes_spelled_apart_get_advice(score):
    score("actual,predicted\n" + "".join(f"{100 * n},{100 * n + 7}\n" for n in range(1, 9)))
    assert "pass --metrics mse" in score.told
    score("label,pred\nTRUE,Churned\nFALSE,Stayed\n")
    assert "all count as wrong" in score.told


def test_a_workbooks_own_numbers_are_read_whatever_the_decimal_mark(score):
    book = openpyxl.Workbook()
    for row in [["value"], [1.234], ["0,5"]]:
        book.active.append(row)
    book.save(score.folder / "a.xlsx")
    assert score(None, "--decimal comma", "a.xlsx")["sum"] == 1.734


def test_groups_that_are_nearly_alike_stay_apart_with_a_warning(score):
    assert len(score.set("value,region\n1,North\n2,NORTH\n3,South\n", "--by region")["slices"]["region"]) == 3
    assert "'North' and 'NORTH' were scored as two groups" in score.told
