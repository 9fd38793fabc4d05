"""Nothing that belongs to a few people leaves a site, and a person's rows stay together."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from support import ok, write_csv

from fedga_secure.config.file import Config, load_config
from fedga_secure.data import sources
from fedga_secure.settings.run import differences

PEOPLE, VISITS = 40, 30


def visits(who="who", shuffled=False, age=True):
    """Person 0 alone lives in Hamlet and has the outcome Kuru."""
    random, rows = np.random.default_rng(0), []
    for person in range(PEOPLE):
        born = [int(random.integers(20, 90))] if age else []
        town = "Hamlet" if person == 0 else ["north", "south"][person % 2]
        outcome = "Kuru" if person == 0 else ["ill", "well"][person // 2 % 2]
        for _ in range(VISITS):
            rows.append([f"Secret{person}", town, *born, round(random.normal(), 3), outcome])
    if shuffled:
        random.shuffle(rows)
    return [[who, "town", *["age"] * age, "lab", "y"], *rows]


def load(rows, **data):
    return sources.load(
        Config(participants=3, data={"path": write_csv("t.csv", rows), "target": "y"} | data)
    )


@pytest.mark.parametrize("age", [True, False])
@pytest.mark.parametrize("shuffled", [True, False])
@pytest.mark.parametrize("who", ["patient_name", "PatientNbr", "who"])
def test_one_persons_values_are_never_listed(who, shuffled, age):
    loaded = load(visits(who, shuffled, age))
    assert loaded.schema.classes == ("ill", "well")
    assert loaded.schema.categories == {"town": ("north", "south")}
    assert "30 rows are left out" in " ".join(loaded.notes)


def test_a_rare_class_is_found_out_by_age_where_there_is_no_identifier():
    assert load([row[1:] for row in visits(shuffled=True)]).schema.classes == ("ill", "well")


def test_a_visits_identifier_does_not_count_people():
    header, *rows = visits(shuffled=True, age=False)
    rows = [[f"v{at // 2}", *row] for at, row in enumerate(sorted(rows))]
    schema = load([["encounter_id", *header], *rows]).schema
    assert (list(schema.categories), schema.classes) == (["town"], ("ill", "well"))


@pytest.mark.parametrize(("who", "shuffled"), [("study_id", True), ("who", False), ("who", True)])
def test_a_repeating_identifier_groups_rows(who, shuffled):
    loaded = load(visits(who, shuffled))
    assert who not in loaded.schema.features
    parts = [*loaded.sites.values(), *loaded.tests.values()]
    assert all(len(part) == part.people * VISITS for part in parts)
    assert load(visits(who, shuffled), group_column="").sites["site-1"].groups is None


def test_a_site_groups_by_an_identifier_that_the_config_does_not_name():
    columns = {"classes": ["ill", "well"], "numbers": ["lab"]}
    config = Config(data={"target": "y"}, columns=columns)
    site = config.at_site("a", write_csv("a.csv", visits("mrn", shuffled=True)))
    test = sources.load(site).tests["a"]
    assert len(test) == test.people * VISITS


def test_hundreds_of_codes_are_used_unlisted_and_alike_at_every_site():
    codes = np.random.default_rng(0).integers(0, 300, 3000).tolist()
    rows = [["diagnosis", "n", "y"], *([f"K{code}", code / 2, code % 2] for code in codes)]
    loaded = load(rows, ignore=["n"], group_column="")
    assert not loaded.schema.categories
    assert len(set(np.concatenate([s.codes[:, 0] for s in loaded.sites.values()]))) > 265
    files = {"a": write_csv("a.csv", rows), "b": write_csv("b.csv", [rows[0], *rows[:0:-1]])}
    data = {"sites": files, "target": "y", "test_fraction": 0}
    a, b = sources.load(Config(data=data, columns=loaded.schema)).sites.values()
    np.testing.assert_array_equal(a.codes, b.codes[::-1])


def test_no_output_holds_a_private_value_and_terms_hold_no_label():
    shown = ok("init", "--data", write_csv("t.csv", visits()), "--target", "y")
    assert "40 people with up to 30 rows" in shown
    ok("run", "federation.toml", "--rounds", 1, "--scheme", "plain", "--out", "run")
    for path in [Path("federation.toml"), *filter(Path.is_file, Path("run").rglob("*"))]:
        assert not any(word in path.read_bytes() for word in (b"Secret", b"Hamlet", b"Kuru")), path

    config = load_config(Path("federation.toml"), {})
    assert (config.data.group_column, config.data.positive) == ("who", "ill")
    assert not any(word in json.dumps(config.terms()) for word in ("north", '"ill"', "well"))
    other = config.changed(columns=config.columns.changed(categories={"town": ["north"]}))
    (found,) = differences(config.terms(), other.terms(), "there")
    assert "columns.categories.town" in found


def test_a_class_or_category_of_another_site_does_not_stop_the_run():
    rows = visits("mrn")
    rows[1:] = [[*row[:-1], "other" if at % 5 == 0 else row[-1]] for at, row in enumerate(rows[1:])]
    columns = {"classes": ["ill", "well"], "categories": {"town": ["north"]}}
    site = Config(data={"target": "y"}, columns=columns).at_site("a", write_csv("a.csv", rows))
    loaded = sources.load(site)
    assert loaded.sites["a"].codes.min() == 1 < loaded.sites["a"].codes.max()
    assert not any(word in " ".join(loaded.notes) for word in ("other", "south", "Kuru"))


@pytest.mark.parametrize(
    ("name", "least", "most", "is_used"),
    [
        ("hosp_num", 10**7, 10**8, False),
        ("PATID", 1, 10**4, False),
        ("income", 10**7, 10**8, True),
        ("num_child", 0, 7, True),
        ("child", 0, 7, True),
        ("admission_type_id", 1, 9, True),
    ],
)
def test_identifiers_are_told_from_quantities_and_codes(name, least, most, is_used):
    values = np.random.default_rng(0).integers(least, most, 200)
    rows = [[name, "x", "y"], *([value, at / 3, at % 2] for at, value in enumerate(values))]
    assert (name in load(rows).schema.features) == is_used


def test_a_rare_text_label_of_arrays_is_not_listed():
    np.savez("d.npz", x=np.zeros((61, 2)), y=["ill", "well"] * 30 + ["Kuru"])
    loaded = sources.load(Config(data={"path": "d.npz"}))
    assert loaded.schema.classes == ("ill", "well")
    assert "1 samples of unlisted classes" in loaded.notes[0]


def with_values(name, values, **settings):
    """Each value fills a third of a table that has no identifier."""
    rows = [[name, "lab", "y"], *([values[at % 3], at / 7, at % 2] for at in range(120))]
    data = {"sites": {"a": write_csv("t.csv", rows)}, "target": "y", "test_fraction": 0}
    return sources.load(Config(data=data, **settings))


@pytest.mark.parametrize(
    "name",
    [
        "José García",
        unicodedata.normalize("NFD", "José García"),
        unicodedata.normalize("NFD", "Nguyễn Văn"),
        "Ann\u00a0Smith",
        "Ann\u200bSmith",
        "Ann Smi\u00adth",
        "\uff21nn\u3000Smith",
        "Ann McDonald",
        "Jan van Dijk",
        "SMITH,ANN",
        "山田 太郎",
    ],
)
def test_a_persons_name_is_neither_listed_nor_published_however_it_is_encoded(name):
    loaded = with_values("contact", [name, "Bob Jones", "Cy Young"])
    assert not loaded.schema.categories
    assert not loaded.sites["a"].names.any()
    assert "120 rows hold what may be a person's name" in loaded.notes[0]


@pytest.mark.parametrize("column", ["surgeon", "sur\u00adgeon", "Surge\u0301on", "signed_by"])
def test_a_column_of_staff_is_neither_listed_nor_published(column):
    loaded = with_values(column, ["smith", "jones", "young"])
    assert not loaded.schema.categories
    assert not loaded.sites["a"].names.any()


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("drug_name", ["aspirin", "heparin", "insulin"]),
        ("blood", ["Type A", "Type B", "Type O"]),
        ("race", ["African American", "White", "Asian"]),
    ],
)
def test_names_of_things_can_be_learnt(column, values):
    assert with_values(column, values).sites["a"].names[0, 0] == values[0].lower()


def test_min_people_decides_what_is_listed():
    assert with_values("ward", ["a", "b", "c"], min_people=20).schema.categories
    assert not with_values("ward", ["a", "b", "c"], min_people=21).schema.categories
    np.savez("d.npz", x=np.zeros((62, 2)), y=["ill", "well"] * 30 + ["rare"] * 2)
    assert "rare" in sources.load(Config(data={"path": "d.npz"}, min_people=2)).schema.classes


def test_a_run_publishes_a_common_code_but_no_surgeons_name():
    rows = [[["Okafor", "Lindqvist"][at % 2], f"drug{at % 3}", at % 4 // 2] for at in range(240)]
    path = write_csv("t.csv", [["surgeon", "drug_name", "y"], *rows])
    ok("run", "--data", path, "--target", "y", "--rounds", 1, "--scheme", "plain", "--out", "run")
    published = Path("run/preprocessing.json").read_text().lower()
    assert "drug1" in published
    assert "okafor" not in published
