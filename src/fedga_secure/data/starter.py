"""The commented config that `fedga init` writes."""

import os
from pathlib import Path

import tomlkit

from fedga_secure.config.data import Schema, Spelling
from fedga_secure.config.file import Config
from fedga_secure.data import sources

_TEMPLATE = """\
# Every setting is described in docs/configuration.md and docs/data.md.
rounds = 20
scheme = "ckks"        # or "paillier"; "plain" does not encrypt
strategy = "genetic"   # or "patent", "fedavg"
seed = 0
{participants}\
# patience = 5         # stop after so many rounds without a better held-out loss
# deadline = 3600      # seconds that a round waits for slow participants

# [training] and [model] may follow here. Left out, they suit the size of the data.

# Paths are relative to this file. In a federation, each site gives its own with --data.
[data]
{data}\
test_fraction = 0.2    # rows set aside to test the final model
# Also: missing = ["999"], or a table [data.recode.COLUMN] of old = "new"; see docs/data.md.

# What every site's file must hold. Only the columns named here are used.
# Add any class that another site has and this file lacks. Values that few people hold are not
# listed; they are used all the same, through the buckets under [columns.hashed].
{columns}\
{recode}\
{privacy}\
"""
_PRIVACY = """
# Everything in this file is taken as public. See docs/privacy.md.
[privacy]
epsilon = {:g}
"""


def starter_config(config: Config, folder: Path) -> tuple[str, list[str]]:
    columns, group, notes = sources.draft(config)
    stated = {"target", "event", "site_column", "group_column", *Spelling.model_fields} - {"recode"}
    data = config.data.model_dump(include=stated, exclude_defaults=True)
    if path := config.data.path:
        found = {"positive": columns.positive, "group_column": group}
        data = {"path": Path(os.path.relpath(path, folder)).as_posix(), **data}
        data |= {name: value for name, value in found.items() if value}
    recode = config.data.recode
    text = _TEMPLATE.format(
        participants=tomlkit.dumps(config.model_dump(include={"participants"}, exclude_none=True)),
        data=tomlkit.dumps(data),
        columns=_columns(columns if path else Schema()),
        recode="\n" + tomlkit.dumps({"data": {"recode": recode}}) if recode else "",
        privacy=_PRIVACY.format(config.privacy.epsilon) if config.privacy else "",
    )
    return text, notes


def _columns(columns: Schema) -> str:
    table = tomlkit.table()
    stated = columns.model_dump(mode="json", exclude_defaults=True, exclude={"positive"})
    for name, value in stated.items():
        is_long = isinstance(value, list) and len(str(value)) > 80
        table[name] = tomlkit.item(value).multiline(True) if is_long else value
    return tomlkit.dumps({"columns": table})
