"""The files of statistics programs and data platforms, and small files that unpack to too much."""

import gzip
import io
import zipfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pyreadstat
import pytest
from support import write_csv

from fedga_secure.config.data import Spelling
from fedga_secure.config.file import Config
from fedga_secure.data import arrays, sources
from fedga_secure.data.readers import limits, read_table, statistics
from fedga_secure.errors import DataError

COUNT = 120
NAN = np.nan


def repeated(**columns):
    return {name: list(values) * (COUNT // len(values)) for name, values in columns.items()}


def load(path, columns=None, **data):
    data = {"sites": {"a": path}, "target": "y", "test_fraction": 0} | data
    loaded = sources.load(Config(data=data, columns=columns or {}))
    return loaded.schema, loaded.sites["a"], loaded.notes


def write_parquet(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), path, **options)
    return path


def write_xlsx(rows, merged=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if merged:
        book.active.merged_cells.add(merged)
    book.save("t.xlsx")
    return "t.xlsx"


LABELS = {
    "age": {90: "90 or older", 98: "Refused"},
    "kids": {0: "None"},
    "sex": {1: "Male", 2: "Female"},
    "y": {1: "Dead", 2: "Alive"},
}


def write_labelled(path):
    """The fourth age has a declared missing code."""
    missing = "a" if path.endswith("dta") else 99
    columns = repeated(age=[50, 90, 98, missing], kids=[0, 1, 2], sex=[1, 2, 2], y=[1, 2])
    frame = pandas.DataFrame(columns)
    if path.endswith("dta"):
        declared = {"missing_user_values": {"age": ["a"]}}
        pyreadstat.write_dta(frame, path, variable_value_labels=LABELS, **declared)
    else:
        declared = {"missing_ranges": {"age": [99]}, "compress": path.endswith("zsav")}
        pyreadstat.write_sav(frame, path, variable_value_labels=LABELS, **declared)
    return path


@pytest.mark.parametrize("path", ["t.dta", "t.sav", "t.zsav"])
def test_value_labels_name_categories_and_leave_quantities_numbers(path):
    schema, rows, _ = load(write_labelled(path))
    assert (schema.numbers, schema.categories) == (("age", "kids"), {"sex": ("Female", "Male")})
    assert (schema.classes, schema.positive) == (("Alive", "Dead"), "Dead")
    np.testing.assert_array_equal(rows.numbers[:4], [[50, 0], [90, 1], [NAN, 2], [NAN, 0]])
    assert (rows.codes[:3, 0].tolist(), rows.y[:2].tolist()) == ([2, 1, 1], [1, 0])


def test_a_config_or_a_recoding_may_name_the_value_behind_a_label():
    columns = {"classes": ["1", "2"], "numbers": ["age"], "categories": {"sex": ["1", "2"]}}
    _, rows, _ = load(write_labelled("t.sav"), columns, recode={"age": {"90": "93"}})
    assert rows.numbers[:2, 0].tolist() == [50, 93]
    assert (rows.codes[:2, 0].tolist(), rows.y[:2].tolist()) == ([1, 2], [0, 1])


@pytest.mark.parametrize(
    ("write", "path", "formats", "day", "stay"),
    [
        (pyreadstat.write_dta, "t.dta", ["%tdCCYY-NN-DD", "%tcHH:MM:SS"], 22067, 129600e3),
        (pyreadstat.write_sav, "t.sav", ["EDATE10", "DTIME11"], 13810348800, 129600),
        (pyreadstat.write_por, "t.por", ["DATE11", "TIME8"], 13810348800, 129600),
        (pyreadstat.write_xport, "t.xpt", ["YYMMDD10.", "TIME8."], 22067, 129600),
    ],
)
def test_dates_and_durations_of_statistics_programs(write, path, formats, day, stay, monkeypatch):
    monkeypatch.setattr(statistics, "_BYTES_AT_ONCE", 24 * 40)  # three whole reads
    frame = pandas.DataFrame(repeated(SEEN=[day, NAN], STAY=[stay, stay / 3], Y=[0, 1, 1]))
    write(frame, path, variable_format=dict(zip(["SEEN", "STAY"], formats, strict=True)))
    schema, rows, _ = load(path)
    assert (schema.dates, schema.units) == (("SEEN",), {"STAY": "day"})
    june = (date(2020, 6, 1) - date(1970, 1, 1)).days
    np.testing.assert_array_equal(rows.numbers, [[1.5, june], [0.5, NAN]] * (COUNT // 2))


def test_statas_single_precision_and_long_text():
    frame = pandas.DataFrame(repeated(x=np.float32([4.8, 0.1]), note=["a" * 3000], y=[0, 1]))
    frame.to_stata("t.dta", version=118, convert_strl=["note"], write_index=False)
    _, rows, notes = load("t.dta")
    assert rows.numbers[:2, 0].tolist() == [4.8, 0.1]
    assert "'note' is left out" in notes[0]


@pytest.mark.parametrize("suffix", statistics.FORMATS)
def test_a_damaged_file_is_refused(suffix):
    Path("t" + suffix).write_text("x,y\n" * 100)
    with pytest.raises(DataError, match=f"not a valid {suffix} file"):
        load("t" + suffix)


@pytest.mark.parametrize("form", ["xlsx", "s", "ms", "us", "ns"])
def test_a_stored_duration_is_a_number_of_days(form):
    stays = [timedelta(days=25), timedelta(hours=36), timedelta(hours=6), None]
    columns = repeated(stay=stays, y=[0, 1, 1])
    if form == "xlsx":
        path = write_xlsx([list(columns), *zip(*columns.values(), strict=True)])
    else:
        typed = pyarrow.array(columns["stay"], pyarrow.duration(form))
        path = write_parquet("t.parquet", columns | {"stay": typed})
    schema, rows, _ = load(path)
    assert schema.units == {"stay": "day"}
    np.testing.assert_array_equal(rows.numbers[:4, 0], [25, 1.5, 0.25, NAN])


def test_a_folder_of_parquet_files_is_one_table_with_its_partitions():
    write_parquet("t/ward=St%20Ann/part-0.snappy.parquet", repeated(x=[1.5], y=[0, 1]))
    write_parquet("t/ward=__HIVE_DEFAULT_PARTITION__/000000_0", repeated(y=[0, 1], x=[2.5]))
    write_parquet("t/_temporary/part-0.parquet", repeated(x=[9.5], y=[0]))
    for name in "_SUCCESS", ".part-0.crc", "README.txt":
        Path("t", name).touch()
    table = read_table(Path("t"), [], Spelling())
    assert table["ward"].cells == ["St Ann", ""]
    assert load("t")[1].numbers[:, 0].tolist() == [1.5] * COUNT + [2.5] * COUNT

    write_parquet("t/other.parquet", repeated(z=[1]))
    with pytest.raises(DataError, match="keep one table in a folder"):
        load("t")
    Path("t/_delta_log").mkdir()
    with pytest.raises(DataError, match="deleted rows"):
        load("t")
    with pytest.raises(DataError, match="neither Parquet files, nor IDX"):
        load("t/_delta_log")


def test_people_are_found_in_a_folder_of_tiny_files():
    for person in range(40):
        visits = {"who": [f"w{person}"] * 3, "age": [20 + person // 2] * 3, "y": [0, 1, 0]}
        write_parquet(f"t/part-{person:02}.parquet", visits)
    assert load("t")[1].people == 40


def one_text_in_every_cell(rows=2000, size=1 << 20):
    return pyarrow.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["a" * size])


@pytest.mark.parametrize("store_schema", [True, False])
def test_a_tiny_parquet_file_that_unpacks_to_gigabytes_is_refused(store_schema):
    columns = {"x": one_text_in_every_cell(100_000), "y": np.arange(100_000) % 2}
    path = write_parquet("t.parquet", columns, compression="zstd", store_schema=store_schema)
    assert Path(path).stat().st_size < 100_000
    with pytest.raises(DataError, match="over the limit of 1 GB when unpacked"):
        load(path)


def shared_text():
    """Writers differ in whether they store a repeated text once, so the sheet is made by hand."""
    with zipfile.ZipFile(write_xlsx([["x", "y"]])) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    space = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    rows = '<row><c t="s"><v>0</v></c></row>' + '<row><c t="s"><v>1</v></c></row>' * 200
    parts["xl/worksheets/sheet1.xml"] = (
        f"<worksheet {space}><sheetData>{rows}</sheetData></worksheet>"
    )
    texts = f"<si><t>y</t></si><si><t>{'a' * 10_000}</t></si>"
    parts["xl/sharedStrings.xml"] = f"<sst {space}>{texts}</sst>"
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    declared = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", declared)
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        for name, content in parts.items():
            book.writestr(name, content)
    return "t.xlsx"


def padded_workbook():
    with zipfile.ZipFile(write_xlsx([["x", "y"], [1, 2]]), "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("padding.xml", " " * (2 << 20))
    return "t.xlsx"


def gzipped():
    Path("t.csv.gz").write_bytes(gzip.compress(b"x,y\n" + (b"a" * 10_000 + b",1\n") * 200))
    return "t.csv.gz"


def compressed_sav():
    frame = pandas.DataFrame({"x": ["a" * 10_000] * 200, "y": [0, 1] * 100})
    pyreadstat.write_sav(frame, "t.zsav", compress=True)
    return "t.zsav"


def compressed_npz():
    np.savez_compressed("t.npz", x=np.zeros((200, 2000)), y=[0, 1] * 100)
    return "t.npz"


def parquet_folder():
    for part in "abc":
        write_parquet(f"t/{part}.parquet", {"y": one_text_in_every_cell(50, 10_000)})
    return "t"


def parquet_encoded(encoding):
    options = {"use_dictionary": False, "column_encoding": encoding, "compression": "zstd"}
    return lambda: write_parquet("t.parquet", {"y": ["a" * 10_000] * 200}, **options)


SMALL_FILES_OF_TWO_MEGABYTES = {
    "xlsx with a shared text": shared_text,
    "xlsx with a merged range": lambda: write_xlsx([["y"], ["a" * 10_000]], "A2:ZZ2"),
    "xlsx with padding": padded_workbook,
    "gz": gzipped,
    "zsav": compressed_sav,
    "npz": compressed_npz,
    "Parquet folder": parquet_folder,
    "Parquet with compression": parquet_encoded("PLAIN"),
    "Parquet with shared beginnings": parquet_encoded("DELTA_BYTE_ARRAY"),
}


@pytest.mark.parametrize("kind", SMALL_FILES_OF_TWO_MEGABYTES)
def test_the_limit_holds_for_what_a_file_unpacks_to(kind, monkeypatch):
    path = SMALL_FILES_OF_TWO_MEGABYTES[kind]()
    assert Path(path).stat().st_size < 100_000
    monkeypatch.setattr(limits, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(arrays, "MAX_BYTES", 1 << 20)
    with pytest.raises(DataError, match="when unpacked"):
        load(path)


def test_parquet_with_shared_beginnings_is_read():
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    path = write_parquet("t.parquet", repeated(x=["1", "12"], y=["ill", "well"]), **options)
    assert load(path)[1].numbers[:2, 0].tolist() == [1, 12]


def test_an_npz_file_that_lies_about_its_size_is_refused():
    header = io.BytesIO()
    stated = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**8)}
    np.lib.format.write_array_header_1_0(header, stated)
    for method, cause in (zipfile.ZIP_DEFLATED, "memory"), (zipfile.ZIP_BZIP2, "unusual way"):
        with zipfile.ZipFile("t.npz", "w", method) as archive:
            archive.writestr("x.npy", header.getvalue())
        with pytest.raises(DataError, match=cause):
            load("t.npz")


def test_a_table_of_too_many_cells_is_refused_before_its_rows_are_read(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    with gzip.open("t.csv.gz", "wt") as file:
        file.write("a,y\n1,2,a row too long\n" + "1,2\n" * 1000)
    with pytest.raises(DataError, match="limit of 1,000 cells"):
        load("t.csv.gz")


def test_blocks_join_up(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_CELLS", 1)
    halves = [number / 2 for number in range(COUNT)]
    path = write_csv("t.csv", [["x", "y"], *zip(halves, [0, 1] * 60, strict=True)])
    assert load(path)[1].numbers[:, 0].tolist() == halves
