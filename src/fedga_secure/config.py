"""The TOML config: the agreed settings, plus data, model, roster and address."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomlkit
from pydantic import ConfigDict, Field, PositiveInt, field_validator, model_validator
from tomlkit.exceptions import TOMLKitError

from fedga_secure.errors import ConfigError
from fedga_secure.settings import MAX_PARTICIPANTS, Name, Section, Settings, flatten
from fedga_secure.storage import read_file

Reference = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]  # module:function
Task = Literal["classification", "regression"]


class Schema(Section):
    """A table's columns. Left out, it is worked out from the data; a real run must state it."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    task: Task | None = None
    classes: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    shape: tuple[PositiveInt, ...] = ()  # of one sample, for arrays instead of tables

    @property
    def features(self) -> list[str]:
        return [*self.numbers, *self.dates, *sorted(self.categories)]


class Spelling(Section):
    """How a file is written, for the cases that the file itself leaves open."""

    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    sheet: str | None = None


class Data(Spelling):
    path: Path | None = None
    sites: dict[Name, Path] = Field(default_factory=dict)
    factory: Reference | None = None
    test: Path | None = None
    target: str | None = None
    ignore: tuple[str, ...] = ()
    split: Literal["iid", "dirichlet"] = "iid"
    alpha: float = Field(0.5, gt=0)
    site_column: str | None = None
    group_column: str | None = None
    test_fraction: float = Field(0.2, ge=0, le=0.5)
    class_weights: Literal["auto", "balanced", "none"] = "auto"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.path, self.sites, self.factory))) > 1:
            raise ValueError("give only one of path, sites and factory")
        return self


class Model(Section):
    hidden: tuple[PositiveInt, ...] = (64,)
    factory: Reference | None = None


class RosterSection(Section):
    server: str | None = None
    participants: dict[Name, str] = Field(default_factory=dict)
    revoked: dict[str, Name] = Field(default_factory=dict)  # key -> whose it was

    @model_validator(mode="after")
    def _keys_are_distinct(self) -> Self:
        keys = [*self.participants.values(), *filter(None, [self.server])]
        if barred := [self.revoked[key] for key in keys if key in self.revoked]:
            raise ValueError(f"the key of {barred[0]!r} was revoked and cannot be used again")
        if len(set(keys)) < len(keys):
            raise ValueError("two parties in the roster have the same key")
        return self


class Network(Section):
    address: str | None = None
    certificate: Path | None = None  # whom sites trust; left out, the public authorities

    @field_validator("address")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address or "")
        if address is not None and not (match and 0 < int(match[1]) < 65536):
            raise ValueError(f"should be host:port (got {address!r})")
        return address


class Config(Settings):
    participants: int | None = Field(None, ge=1, le=MAX_PARTICIPANTS)
    device: str | None = None
    data: Data = Field(default_factory=Data)
    model: Model = Field(default_factory=Model)
    columns: Schema = Field(default_factory=Schema)
    roster: RosterSection = Field(default_factory=RosterSection)
    network: Network = Field(default_factory=Network)
    folder: Path = Field(default_factory=Path.cwd)  # where paths and factories are looked up

    @model_validator(mode="after")
    def _columns_agree_with_the_rest(self) -> Self:
        unwanted = {name.casefold() for name in (self.data.target or "", *self.data.ignore)}
        if clash := [name for name in self.columns.features if name.casefold() in unwanted]:
            raise ValueError(f"[columns] lists {clash[0]!r}, which is the target or is ignored")
        if self.columns.classes and self.columns.task == "regression":
            raise ValueError("[columns] lists classes, but the task is regression")
        return self

    def terms(self) -> dict[str, Any]:
        """Where a party keeps its files, and how they are spelt, is its own business."""
        agreed = {*Settings.model_fields, "model", "columns"}
        data = {"target", "class_weights", "factory"}
        include: dict[str, Any] = dict.fromkeys(agreed, True) | {"data": data}
        return flatten(self.model_dump(mode="json", include=include))

    def at_site(self, name: str, path: Path | None) -> Self:
        """The config as one site of a federation uses it: with its own data alone."""
        if self.data.factory:
            return self
        own = path.resolve() if path else self.data.sites.get(name)
        if not own:
            raise ConfigError("give this site's data with --data")
        columns = self.columns
        if not (columns.features or columns.shape) or not (
            columns.classes or columns.task == "regression"
        ):
            raise ConfigError(
                "sites cannot see each other's files, so the config must state its [columns]; "
                "`fedga init` writes them"
            )
        data = self.data.changed(path=None, sites={name: own}, site_column=None, test=None)
        return self.changed(data=data, participants=None)

    def locate(self, path: Path) -> Path:
        """The path as seen from the working directory, as short as it can be put."""
        found = self.folder / path.expanduser()
        return Path(os.path.relpath(found)) if found.is_relative_to(Path.cwd()) else found


def read_toml(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(read_file(path, "the config", 4 << 20).decode("utf-8-sig"))
    except (TOMLKitError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path} is not valid UTF-8 TOML: {error}") from None


def load_config(
    path: Path | None, overrides: dict[str, Any], base: dict[str, Any] | None = None
) -> Config:
    """The file, or else `base`, with overrides by dotted name. An override of None is skipped."""
    tree = base or {}
    if path:
        tree = read_toml(path).unwrap()
        tree["folder"] = path.resolve().parent / str(tree.get("folder", ""))
    for name, value in overrides.items():
        section, _, key = name.rpartition(".")
        table = tree.setdefault(section, {}) if section else tree
        if value is not None and isinstance(table, dict):
            table[key] = value.resolve() if isinstance(value, Path) else value
            if name == "data.path":
                table.pop("sites", None)
    return Config(**tree)
