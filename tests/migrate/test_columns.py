from support import ROOT, write_csv

from fedga_secure.config.file import Config, load_config
from fedga_secure.migrate.columns import with_old_columns


def test_the_sample_table_gets_the_columns_that_version_1_wrote_for_it():
    stored = load_config(ROOT / "tests/samples/federation.toml", {})
    found = with_old_columns(stored.changed(columns={})).columns
    assert found.changed(task="classification") == stored.columns


def test_version_1_listed_every_value_and_knew_fewer_identifiers():
    rows = [[at * 977, f"w{at % 12}", f"{at % 3} kg", at / 7] for at in range(60)]
    path = write_csv("t.csv", [["patient_nbr", "ward", "weight", "y"], *rows])
    found = with_old_columns(Config(data={"path": path, "target": "y"})).columns
    assert (found.task, found.numbers) == ("regression", ("patient_nbr",))
    assert [len(values) for values in found.categories.values()] == [12, 3]
