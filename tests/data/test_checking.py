"""Exports as clinics, statistics programs and spreadsheets write them."""

import csv
import io
import re
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from support import cli, ok, write_csv

from fedga_secure.config.data import Data
from fedga_secure.config.file import Config
from fedga_secure.data import cells, sources
from fedga_secure.errors import DataError

COUNT = 120
AGES = np.random.default_rng(0).integers(30, 80, COUNT).tolist()
LABELS = ["no", "yes"] * (COUNT // 2)


def cycled(values):
    return [values[at % len(values)] for at in range(COUNT)]


def table(values, labels=LABELS, name="v"):
    return [["age", name, "y"], *map(list, zip(AGES, cycled(values), cycled(labels), strict=True))]


def load(path, columns=None, **data):
    """The schema, all rows in the file's order, and the notes."""
    data = {"sites": {"a": path}, "target": "y", "test_fraction": 0} | data
    loaded = sources.load(Config(data=data, columns=columns or {}))
    return loaded.schema, loaded.sites["a"], loaded.notes


def read(values, labels=LABELS, name="v", **data):
    return load(write_csv("t.csv", table(values, labels, name)), **data)


def workbook(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell_range in merged:
        book.active.merge_cells(cell_range)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["4.2", "<0.5", "> 90", "≤2", "less than 7"], [4.2, 0.5, 90, 2, 7]),
        (["<0,5", "<0,5", "<0,5", "3,25"], [0.5, 0.5, 0.5, 3.25]),
        (["72 kg", "80.5KG", "66 kgs", "70"], [72, 80.5, 66, 70]),
        (["5.1 mmol/L", "<2 mmol/l"], [5.1, 2]),
        (["5.1 10^9/L", "7 10^9/L"], [5.1, 7]),
        (["1 tablet", "3 tablets"], [1, 3]),
        (["$1,200.50", "$ -", "($30.00)"], [1200.5, 0, -30]),
        (["4.5", "-", "UNK", "not done", "7"], [4.5, np.nan, np.nan, np.nan, 7]),
        (["1", "1,5", "2", "2,5"], [1, 1.5, 2, 2.5]),
        (["01", "07", "12"], [1, 7, 12]),
        (["2", ".", ".a", ".Z", "._", "#NULL!"], [2, *[np.nan] * 5]),
        (["2", "#DIV/0!", "#NAME?", "#WERT!", "#¡VALOR!", "#NV", "Err:502"], [2, *[np.nan] * 6]),
        (["2 days, 12:00:00", "1 days 06:00:00", "3 days", "36:00:00"], [2.5, 1.25, 3, 1.5]),
        (["P2DT12H", "PT90M", "P1W", "-PT6H"], [2.5, 0.0625, 7, -0.25]),
        (["-1 day, 18:00:00", "-1 days +18:00:00", "-1 days -06:00:00"], [-0.25, -0.25, -1.25]),
        (["1964", "1971"], [1964, 1971]),
    ],
)
def test_numbers(written, expected):
    schema, rows, _ = read(written)
    assert schema.numbers == ("age", "v")
    np.testing.assert_array_equal(rows.numbers[: len(expected), 1], expected)


@pytest.mark.parametrize(
    "written",
    [
        ["0042", "042", "42", "389"],
        [*map(str, range(400, 430)), "E885", "V57"],
        ["1", "2", "1,2", "1,10", "3"],
        ["1", "2,1,3", "2"],
        ["1,2", "3,1", "2,4"],
        ["1/2", "1/4", "120/80"],
        ["1:16", "1:32", "#1", "P1"],
        ["<=50K", ">50K"],
        ["1", "2", "3a", "3b"],
    ],
)
def test_codes_are_categories_and_stay_apart(written):
    schema, rows, _ = read(written)
    assert list(schema.codes) == ["v"]
    assert len(set(rows.codes[:, 0])) >= 0.9 * len(written)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["72 kg", "80 kg", "160 lb"], "row 4, column 'v'.*another unit"),
        ([f"{n} {'drops' if n % 2 else 'cups'}" for n in range(30)], "another unit"),
        (["$5", "€7"], "another unit"),
        (["36:00:00", "5 hours"], "another unit"),
        (["45%", "45"], "no % sign"),
        ([" 1,815.33 ", " -   "], "row 3.*zero or missing.*--recode"),
        (["15.30", "\u2013", "7.25"], "zero or missing"),
        ([*map(str, range(40)), "5k"], "'5k' is not a number"),
        (["2020-06-01 10:00 CST"], "time zone"),
        (["01-Jun-20"], "four-digit year"),
    ],
)
def test_what_is_ambiguous_is_refused(written, cause):
    with pytest.raises(DataError, match=cause):
        read(written)


def test_a_site_in_another_unit_is_refused():
    schema, _, _ = read(["72 kg", "80 kg"])
    with pytest.raises(DataError, match="is in lb, but the run's unit is kg"):
        read(["160 lb", "170 lb"], columns=schema.model_dump())


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize(
    ("written", "hour"),
    [
        ("01JUN2020", 0),
        ("2020-06", 0),
        ("06/2020", 0),
        ("20200601T090000", 9),
        ("Mon Jun 01 09:00:00 UTC 2020", 9),
        ("Jun 2020", 0),
        ("2020 Jun 1", 0),
        ("01jun2020:09:00:00", 9),
        ("Monday, June 1st, 2020", 0),
        ("2020-06-01T12:00:00+03:00", 9),
        ("2020-06-01 12:00 UTC+3", 9),
        ("1 Jun 2020 12:00 GMT-02:00", 14),
        ("2020-06-01 12:00 EST", 17),
        ("2020-06-01 12:00 UTC", 12),
    ],
)
def test_dates_do_not_depend_on_the_machine(written, hour, zone):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        found = cells.date(written, "day-first")
    time.tzset()
    assert found == pytest.approx(18414 + hour / 24, abs=1e-9)


def test_typed_cells_keep_their_value_beside_decimal_commas():
    doses, texts = cycled([4.8, 1.234]), cycled(["0,5", "12,25"])
    columns = {"dose": doses, "text": texts, "seen": [datetime(2020, 2, 1)] * COUNT, "y": LABELS}
    stored = columns | {"dose": pyarrow.array(doses, pyarrow.float32()), "tags": [[1]] * COUNT}
    pyarrow.parquet.write_table(pyarrow.table(stored), "t.parquet")
    for path in workbook([list(columns), *zip(*columns.values(), strict=True)]), "t.parquet":
        _, rows, notes = load(path)
        assert rows.numbers[:2].tolist() == [[4.8, 0.5, 18293], [1.234, 12.25, 18293]]
    assert "'tags' is left out" in notes[0]


def test_an_ambiguous_text_among_typed_numbers_is_refused():
    rows = zip(cycled([4.031, "2.949"]), cycled(["0,5", "12,25"]), LABELS, strict=True)
    with pytest.raises(DataError, match=r"row 3, column 'dose'.*two ways"):
        load(workbook([["dose", "text", "y"], *rows]))


def test_merged_cells_nameless_columns_and_formulas():
    rows = table([10, None, None, 20])
    _, read_rows, _ = load(workbook(rows, ["B2:B4"]))
    assert read_rows.numbers[:4, 1].tolist() == [10, 10, 10, 20]
    assert "column 2 is left out: it has no name" in load(workbook(table([1, 2], name="")))[2][0]
    with pytest.raises(DataError, match=r"row 3, column 'v'.*no stored value"):
        load(workbook(table([1, "=A3*2"])))
    assert load("t.xlsx", ignore=["v"])[0].numbers == ("age",)


@pytest.mark.parametrize(("place", "closed"), [(1, 9), (1, 6), (2, 40), (2, None), (1, None)])
def test_a_stray_quote_is_refused_with_its_row(place, closed):
    rows = [list(map(str, row)) for row in table(["ok"])]
    rows[5][place] = '"' + rows[5][place]
    if closed:
        rows[closed][place] += '"'
    Path("t.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    with pytest.raises(DataError, match="row 6: a quote opens"):
        load("t.csv")


def test_a_note_of_several_lines_is_one_cell():
    assert len(read(["ok", "tired, weak\nbetter, later"])[1]) == COUNT


@pytest.mark.parametrize("separator", ["\t", " "])
def test_row_names_from_r_are_skipped(separator):
    header, *body = table([1.5, 2.5])
    named = [[str(at), *row] for at, row in enumerate(body, 1)]
    path = write_csv("t.txt", [header, *named], delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    assert load(path)[1].numbers[:, 0].tolist() == AGES


def test_repeated_headers_are_numbered():
    write_csv("t.csv", [[row[0], row[1], *row[1:]] for row in table(["a", "b"], name="Done?")])
    assert list(load("t.csv")[0].codes) == ["Done? (1)", "Done? (2)"]
    assert load("t.csv", ignore=["done?"])[0].features == ["age"]
    with pytest.raises(DataError, match="several columns are named"):
        load("t.csv", target="Done?")


def test_targets():
    schema, rows, _ = read([1], ["Yes", "N", "1", "No", "Y", "0", "Yes", "No"])
    assert (schema.classes, schema.positive) == (("No", "Yes"), "Yes")
    assert rows.y.tolist() == cycled([1, 0])
    schema, rows, _ = read([1], ["0", "1", "UNK"])
    assert (schema.classes, len(rows)) == (("0", "1"), 80)
    assert read([1], ["+", "-"])[0].classes == ("+", "-")
    for stray in "pending", "99", "-9":
        with pytest.raises(
            DataError, match=f"'{stray}'.*--recode 'y:{stray}=' if it means missing"
        ):
            read([1], ["0", "1", stray])
    with pytest.raises(DataError, match="'sick' is not one of"):
        read([1], ["well", "well", "sick"], columns={"classes": ["ill", "well"]})


@pytest.mark.parametrize(
    ("labels", "doubted"),
    [
        (["0", "1", "Not sure"], "not sure"),
        (["yes", "no", "pending"], "pending"),
        (["Positive", "Negative", "pos"], "pos"),
        (["Positive", "Negative", "+"], "+"),
        (["1 - Yes", "Yes", "No"], "1 - yes"),
    ],
)
def test_a_doubtful_class_is_refused_until_it_is_recoded(labels, doubted):
    with pytest.raises(DataError, match=re.escape(f"--recode 'y:{doubted}={doubted}' to keep")):
        read([1], labels)
    vouched = {label: label for label in labels}
    assert len(read([1], labels, recode={"y": vouched})[0].classes) == 3


@pytest.mark.parametrize(
    "labels", [["A", "B", "AB", "O"], ["I", "II", "III"], ["yes", "no", "maybe"], ["1", "2", "3+"]]
)
def test_classes_that_only_resemble_each_other_are_kept(labels):
    assert len(read([1], labels)[0].classes) == len(labels)


def test_compact_dates_and_numbered_diagnoses():
    assert read([20200601, 20191231])[1].numbers[0, 1] == 18414
    assert list(read([4280, 4019, 25000], name="DX1")[0].codes) == ["DX1"]
    assert "age_at_dx" in read([42, 40, 25], name="age_at_dx")[0].numbers


def test_a_header_is_found_above_cells_that_hold_the_targets_name():
    header, *body = table([1.5, 2.5], ["y", "n"])
    rows = [["", *header], *([at, *row] for at, row in enumerate(body))]
    assert len(load(write_csv("t.csv", rows))[1]) == COUNT


@pytest.mark.parametrize(
    ("labels", "positive"),
    [(["Ill", "Well"], "Ill"), (["benign", "malignant"], "malignant"), (["10", "2"], "10")],
)
def test_the_positive_class_follows_from_the_names(labels, positive):
    for order in labels, labels[::-1]:
        assert read([1], order, columns={"classes": order})[0].positive == positive
    assert read([1], labels, positive=labels[1].upper())[0].positive == labels[1]
    with pytest.raises(DataError, match="positive is 'x'"):
        read([1], labels, positive="x")


def test_a_site_with_times_to_an_event_sets_the_same_rows_aside_alone():
    rows = [
        [at % 50 + 1, "dead" if at < 60 else "alive", at, "NA"[: at % 2 + 1]] for at in range(400)
    ]
    rows = [[time, event, at / 7, site] for time, event, at, site in rows]
    header, data = ["t", "e", "x", "site"], {"target": "t", "event": "e"}
    whole = write_csv("t.csv", [header, *rows])
    loaded = sources.load(Config(data=data | {"path": whole, "site_column": "site"}))
    assert loaded.schema.task == "survival"
    assert [len(each.events) for each in loaded.tests.values()] == [40, 40]
    own = write_csv("own.csv", [header, *rows[1::2]])
    alone = sources.load(Config(data=data | {"sites": {"NA": own}}, columns=loaded.schema))
    np.testing.assert_array_equal(alone.tests["NA"].numbers, loaded.tests["NA"].numbers)
    with pytest.raises(DataError, match=r"'2' is neither 1"):
        read([1, 2], [5, 6], event="v")


def test_a_test_file_with_the_site_column_gives_each_site_its_rows():
    sites = {name: write_csv(f"{name}.csv", table([1, 2])) for name in "ab"}
    test = write_csv(
        "test.csv",
        [[*row, site] for row, site in zip(table([1]), ["at", *cycled("aab")], strict=True)],
    )
    data = Data(sites=sites, target="y", test=test, site_column="at")
    loaded = sources.load(Config(data=data))
    assert [len(each) for each in (*loaded.tests.values(), loaded.test)] == [80, 40, 120]


def test_values_and_outcomes_in_different_rows_are_refused():
    with pytest.raises(DataError, match="missing in every row that has 'y'"):
        read([3.5, ""], ["", "yes", "", "no"], ignore=["age"])


def test_a_raw_file_needs_no_other_tool_and_predict_marks_doubtful_rows():
    raw = table([20, 25, 999, 30, 35, -9], [0, 1, 0, 2, 0, 4])[1:]
    options = ["--data", write_csv("t.data", raw), "--target", "y"]
    assert "--header" in cli("init", *options).err
    options += ["--header", "age,v,y", "--recode", "y:1,2,3,4=disease", "--recode", "y:0=healthy"]
    shown = ok("init", *options, "--missing", "-9")
    assert "20 rows hold 999" in shown
    assert "disease (60), healthy (60); positive is disease" in shown
    shown = ok(
        "run",
        "federation.toml",
        "--recode",
        "v:999=",
        "--rounds",
        1,
        "--scheme",
        "plain",
        "--out",
        "run",
    )
    assert "40  20 to 35" in shown
    new = [
        ["age", "v", "note"],
        ["(years)", "kg", ""],
        [50, 25, ""],
        [50, 999, ""],
        [5e5, 25, ""],
        ["", "", "x"],
    ]
    predicted = csv.DictReader(io.StringIO(ok("predict", "run", write_csv("new.csv", new))))
    assert {row["row"]: row["warning"] for row in predicted} == {
        "3": "",
        "4": "",
        "5": "age is far outside what training saw",
        "6": "every value is missing",
    }
    for threshold, label in (1e-9, "disease"), (1 - 1e-9, "healthy"):
        assert ok("predict", "run", "new.csv", "--threshold", threshold).count(f",{label},") == 4
    assert "between 0 and 1" in cli("predict", "run", "new.csv", "--threshold", 2).err


def test_a_spreadsheets_error_is_missing_in_a_category_too_and_is_counted():
    schema, rows, notes = read(["a", "b", "#REF!"])
    assert (schema.categories, rows.codes[:3, 0].tolist()) == ({"v": ("a", "b")}, [1, 2, 0])
    assert "'v': 40 rows hold a spreadsheet's error" in notes[0]


@pytest.mark.parametrize("other", ["1970-01-11", "11JAN1970", "19700111"])
@pytest.mark.parametrize("years", [1, 5])
def test_a_year_among_dates_is_its_first_day(other, years):
    schema, rows, _ = read([other, *["1971"] * years])
    assert (schema.dates, rows.numbers[:2, 1].tolist()) == (("v",), [10, 365])


def test_durations_are_refused_where_the_run_has_bare_numbers():
    schema, _, _ = read([36, 48])
    with pytest.raises(DataError, match="the run states no unit"):
        read(["36:00:00", "48:00:00"], columns=schema.model_dump())


def test_a_time_in_another_unit_than_the_runs_is_refused():
    schema, _, _ = read([0, 1], ["3 months", "7 months"], event="v")
    with pytest.raises(DataError, match="is in day, but the run's unit is month"):
        read([0, 1], ["P3D", "P7D"], event="v", columns=schema.model_dump())


@pytest.mark.parametrize(
    "name", ["censorship", "Censored", "OS_CNSR", "cens", "isAlive", "event_free", "zensiert"]
)
@pytest.mark.parametrize("answers", [["1", "0"], ["Yes", "No"]])
def test_an_event_column_named_for_censoring_is_refused_with_a_cure(name, answers):
    with pytest.raises(DataError, match="did not happen") as refusal:
        read(answers, [5, 6, 7], name, event=name)
    cure = dict(re.findall(rf"--recode '{name}:(\w+)=(\w+)'", str(refusal.value)))
    _, rows, _ = read(answers, [5, 6, 7], name, event=name, recode={name: cure})
    assert rows.events[:2].tolist() == [False, True]


@pytest.mark.parametrize(("name", "written"), [("censor", ["Dead", "Alive"]), ("census", [1, 0])])
def test_an_event_column_that_is_clear_is_read(name, written):
    assert read(written, [5, 6, 7], name, event=name)[1].events[:2].tolist() == [True, False]


@pytest.mark.parametrize(
    ("events", "times", "cause"),
    [
        (["Dead", "Alive"], [5, ""], "60 of the 60 censored rows"),
        (["Dead", "Alive"], [5, "'--", 6, 7], "30 of the 60 censored rows"),
        (["Dead", "Alive"], ["[Not Applicable]", 5], "60 of the 60 rows with the event"),
        (["1", ""], [5, 6], "--recode 'v:=censored'"),
    ],
)
def test_gaps_that_would_remove_an_outcome_are_refused(events, times, cause):
    with pytest.raises(DataError, match=cause):
        read(events, times, event="v")


def test_gaps_that_spare_no_outcome_are_left_out():
    assert len(read(["Dead", "Alive"], [5, 6, ""], event="v")[1]) == 80
    assert len(read(["1", ""], [5, 6], event="v", recode={"v": {"": "censored"}})[1]) == COUNT


@pytest.mark.parametrize("columns", [{}, {"classes": ["no", "yes"]}])
def test_a_class_that_is_left_empty_is_refused(columns):
    with pytest.raises(DataError, match="--recode 'y:=no'"):
        read([1, 2], ["yes", ""], columns=columns)


def test_rows_carry_the_keys_of_unlisted_values():
    columns = {"classes": ["no", "yes"], "categories": {"v": ["a"]}}
    assert read(["A", " K21 ", "NA"], columns=columns)[1].names[:3, 0].tolist() == ["", "k21", ""]
