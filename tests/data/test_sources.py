import csv
import io
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from support import cli, ok, write_csv

from fedga_secure.config.file import Config
from fedga_secure.data import sources
from fedga_secure.errors import ConfigError, DataError
from fedga_secure.learning import splits

HEADER = ["Patient ID", "Income", "Dose", "Ward", "Seen", "Outcome"]


def patients(count=120, rate=0.5, seed=0):
    """Sorted by class, with gaps."""
    random = np.random.default_rng(seed)
    rows = []
    for at in range(count):
        ill = at < rate * count
        income = str(int(random.normal(5e6, 1e6)))
        dose = "" if at % 17 == 3 else f"{random.normal(2.0 + 2.5 * ill):.2f}"
        ward = str(random.choice(["East", "West", "Süd"]))
        rows.append(
            [f"P{at}", income, dose, ward, f"2024-03-{at % 28 + 1:02}", "Ill" if ill else "Well"]
        )
    return rows


def load(path="t.csv", participants=3, **data):
    return sources.load(
        Config(participants=participants, data={"path": path, "target": "Outcome"} | data)
    )


def column(rows, index, change):
    return [[change(cell) if at == index else cell for at, cell in enumerate(row)] for row in rows]


def xlsx(rows):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [
        ["Export"],
        [],
        HEADER,
        *column(rows, 2, lambda cell: float(cell) if cell else None),
    ]:
        sheet.append(row)
    book.save("v.xlsx")
    return "v.xlsx"


def parquet(rows):
    typed = zip(
        *column(column(rows, 2, lambda cell: float(cell) if cell else None), 1, int), strict=True
    )
    pyarrow.parquet.write_table(pyarrow.table(dict(zip(HEADER, typed, strict=True))), "v.parquet")
    return "v.parquet"


SPELLINGS = {
    "semicolons": lambda r: write_csv(
        "v.csv", [HEADER, *column(r, 2, lambda c: c.replace(".", ","))], delimiter=";"
    ),
    "tabs": lambda r: write_csv("v.tsv", [HEADER, *r], delimiter="\t"),
    "byte-order mark": lambda r: write_csv("v.csv", [["\ufeff" + HEADER[0], *HEADER[1:]], *r]),
    "title and empty rows": lambda r: write_csv(
        "v.csv", [["Outcome"], [], HEADER, *r[:9], [""] * 6, [], *r[9:]]
    ),
    "letter case": lambda r: write_csv(
        "v.csv", [[n.upper() for n in HEADER], *r[:60], *column(r[60:], 3, str.lower)]
    ),
    "column order": lambda r: write_csv("v.csv", [row[::-1] for row in [HEADER, *r]]),
    "thousands": lambda r: write_csv("v.csv", [HEADER, *column(r, 1, lambda c: f"${int(c):,}")]),
    "missing values": lambda r: write_csv("v.csv", [HEADER, *column(r, 2, lambda c: c or "N/A")]),
    "day first": lambda r: write_csv(
        "v.csv", [HEADER, *column(r, 4, lambda c: f"{c[8:]}.03.2024")]
    ),
    "month first": lambda r: write_csv(
        "v.csv", [HEADER, *column(r, 4, lambda c: f"3/{c[8:]}/2024")]
    ),
    "trailing minus": lambda r: write_csv(
        "v.csv", [HEADER, *column(r, 2, lambda c: c[1:] + "-" if "-" in c else c)]
    ),
    "full stops": lambda r: write_csv(
        "v.csv", [HEADER, *r[:30], *column(r[30:], 5, lambda c: c + ".")]
    ),
    "xlsx": xlsx,
    "parquet": parquet,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_gives_the_clean_result(spelling):
    clean, other = (
        load(write_csv("t.csv", [HEADER, *patients()])),
        load(SPELLINGS[spelling](patients())),
    )
    assert (len(clean.schema.numbers), len(clean.schema.dates), len(clean.schema.categories)) == (
        2,
        1,
        1,
    )
    for name, rows in clean.sites.items():
        np.testing.assert_array_equal(other.sites[name].numbers, rows.numbers)
        np.testing.assert_array_equal(other.sites[name].codes, rows.codes)
        np.testing.assert_array_equal(other.sites[name].y, rows.y)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda r: [*r[:5], ["P5", "1", "high", *r[5][3:]], *r[6:]],
            r"t.csv, row 7, column 'Dose': 'high' is not a number",
        ),
        (lambda r: column(r, 4, lambda c: "01/02/2024"), "row 2, column 'Seen'.*date_order"),
        (
            lambda r: column(column(r, 2, len), 1, lambda c: "1,234"),
            "row 2, column 'Income'.*decimal",
        ),
        (lambda r: [*r, ["P", "1"]], "row 122: 2 cells"),
        (lambda r: [*r, ["Total", "9", "9", "", "", ""]], "row 122.*totals"),
        (lambda r: column(r, 5, lambda c: "Ill"), "2 to 1000 classes"),
        (lambda r: [], "no rows"),
    ],
)
def test_what_cannot_be_read_is_located(change, cause):
    with pytest.raises(DataError, match=cause):
        load(write_csv("t.csv", [HEADER, *change(patients())]))


def test_unreadable_files():
    text = write_csv("t.csv", [HEADER, *patients()]).read_text()
    Path("old.csv").write_bytes(text.encode("cp1252"))
    assert "Süd" in load("old.csv", encoding="cp1252").schema.categories["Ward"]
    for name in ("x.xlsx", "x.parquet", "x.npz"):
        Path(name).write_text("Outcome")
        with pytest.raises(DataError, match=name):
            load(name)
    for options, cause in (
        ({"path": "old.csv"}, "encoding"),
        ({"path": "no.csv"}, "No such file"),
        ({"target": "y"}, "no column 'y'.*'Dose'"),
    ):
        with pytest.raises(DataError, match=cause):
            load(**options)


def test_running_numbers_and_ignored_columns_are_left_out():
    write_csv("t.csv", [["n", *HEADER], *([at, *row] for at, row in enumerate(patients()))])
    assert load(ignore=["income"]).schema.numbers == ("Dose",)


def test_all_mismatches_between_sites_are_listed_at_once():
    rows = patients()
    write_csv("a.csv", [HEADER, *rows])
    write_csv("b.csv", [row[:2] + row[3:] for row in [HEADER, *rows]])
    write_csv("c.csv", [HEADER, ["P", "lots", *rows[0][2:]], *rows])
    sites = {name: f"{name}.csv" for name in "abcd"}
    with pytest.raises(DataError, match=r"(?s)d\.csv.*b\.csv has no column 'Dose'.*c\.csv, row 2"):
        sources.load(Config(data={"sites": sites, "target": "Outcome"}))


def test_splits_are_stratified_grouped_and_skewed():
    random, labels = np.random.default_rng(0), np.arange(1000) < 60
    assert labels[splits.carve(labels, 0.2, random)[1]].sum() == 12
    assert [labels[part].sum() for part in splits.evenly(labels, 3, random)] == [20] * 3
    groups = np.arange(1000) // 5
    for parts in (
        splits.carve(labels, 0.2, random, groups),
        splits.dirichlet(groups % 4, 2, 0.1, random, groups),
    ):
        assert not set(groups[parts[0]]) & set(groups[parts[1]])
    counts = [
        np.bincount(groups[p] % 4, minlength=4)
        for p in splits.dirichlet(groups % 4, 5, 0.1, random)
    ]
    assert np.max(counts, axis=0).mean() > 150


def predictions(*arguments):
    return list(csv.DictReader(io.StringIO(ok("predict", *arguments))))


def test_from_sites_files_to_predictions():
    rows = patients(360)
    write_csv("a.csv", [HEADER, *rows[::3]])
    write_csv("b.csv", [row[::-1] for row in [HEADER, *rows[1::3]]], delimiter=";")
    write_csv(
        "c.csv", [HEADER, *(row for row in rows[2::3] if row[3] != "East" and row[5] == "Ill")]
    )
    ok("init", "--data", "a.csv", "--target", "outcome")
    config = Path("federation.toml")
    assert "# " in config.read_text()
    config.write_text(
        config.read_text().replace(
            'path = "a.csv"', 'sites = {a = "a.csv", b = "b.csv", c = "c.csv"}'
        )
    )
    ok("run", config, "--out", "run", "--rounds", 8)

    new = patients(100, seed=1)
    new[0][0], new[1][3] = "=HYPERLINK(1)", "North"
    predicted = predictions(
        "run", write_csv("new.csv", [row[:5] for row in [HEADER, *new]]), "--keep", "patient id"
    )
    assert (
        np.mean([found["prediction"] == row[5] for found, row in zip(predicted, new, strict=True)])
        > 0.8
    )
    assert float(predicted[0]["probability_Ill"]) + float(
        predicted[0]["probability_Well"]
    ) == pytest.approx(1, abs=1e-5)
    assert predicted[0]["patient id"] == "'=HYPERLINK(1)"
    assert (
        "no column 'Dose'"
        in cli("predict", "run", write_csv("few.csv", [r[:2] for r in [HEADER, *new]])).err
    )


def test_npz_with_text_labels():
    x = np.random.default_rng(0).normal(size=(300, 3))
    labels = np.where(x[:, 0] > 0, "+up", "down")
    np.savez("d.npz", X=x, y=labels)
    ok("run", "--data", "d.npz", "--rounds", 5, "--out", "run")
    predicted = [row["prediction"] for row in predictions("run", "d.npz")]
    assert np.mean(predicted == np.char.replace(labels, "+", "'+")) > 0.9


def test_stated_columns_cannot_include_the_target():
    with pytest.raises(ConfigError, match="'outcome', which is the target"):
        Config(data={"target": "Outcome"}, columns={"numbers": ["outcome"], "classes": [0, 1]})


def test_predictions_hold_no_terminal_escape():
    escapes = ["\x1b]0;title\x07", "\x9b2J\u202e"]
    rows = [[f"P\r{escapes[0]}{at}", at / 7, escapes[at % 2]] for at in range(60)]
    path = write_csv("t.csv", [["id\x1b[m", "x", "y"], *rows])
    ok("run", "--data", path, "--target", "y", "--rounds", 1, "--scheme", "plain", "--out", "run")
    printed = ok("predict", "run", path, "--keep", "id\x1b[m")
    assert printed.replace("\n", "").isprintable()
    assert r"probability_\x1b]0;title\x07" in printed
