"""The commented config that `fedga init` writes."""

import os
from pathlib import Path

import tomlkit

from fedga_secure.config.data import Spelling
from fedga_secure.config.file import Config
from fedga_secure.data import sources

_TEMPLATE = """\
# Every setting is described in docs/configuration.md.
rounds = 20
scheme = "ckks"        # or "paillier"; "plain" does not encrypt
strategy = "genetic"   # or "patent", "fedavg"
seed = 0
{participants}\
# patience = 5         # stop after so many rounds without a better held-out loss
# deadline = 3600      # seconds that a round waits for slow participants

[training]
optimizer = "adam"     # or "adamw", "sgd"
lr = 0.001
batch_size = 32
local_steps = 20       # per round; or set epochs

[model]
hidden = [64]          # layer widths; or factory = "module:function"

# Paths are relative to this file. In a federation, each site gives its own with --data.
[data]
{data}\
test_fraction = 0.2    # rows set aside to test the final model
class_weights = "auto" # weigh classes equally when one is rare; or "balanced", "none"
# group_column = "patient"   # keep one patient's rows on one side of every split

# What every site's file must hold. Only the columns named here are used.
# Add any class or category that another site has and this file lacks.
{columns}\
"""


def starter_config(config: Config, folder: Path) -> tuple[str, list[str]]:
    columns, notes = sources.columns_of(config)
    data = config.data.model_dump(
        include={"target", "event", "positive", "site_column", *Spelling.model_fields},
        exclude_defaults=True,
    )
    table = tomlkit.table()
    if config.data.path:
        data = {"path": Path(os.path.relpath(config.data.path, folder)).as_posix(), **data}
        for name, value in columns.model_dump(mode="json", exclude_defaults=True).items():
            is_long = isinstance(value, list) and len(str(value)) > 80
            table[name] = tomlkit.item(value).multiline(True) if is_long else value
    text = _TEMPLATE.format(
        participants=tomlkit.dumps(config.model_dump(include={"participants"}, exclude_none=True)),
        data=tomlkit.dumps(data),
        columns=tomlkit.dumps({"columns": table}),
    )
    return text, notes
