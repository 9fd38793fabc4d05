"""Validated data: sections of settings that users write, and records that are stored or sent."""

from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fedga_secure.errors import ConfigError, FedGAError, FormatError, bullets


def _mistakes(error: ValidationError) -> list[str]:
    lines = []
    for item in error.errors(include_url=False):
        where = ".".join(map(str, item["loc"]))[:200]
        if item["type"] == "extra_forbidden":
            lines.append(f"{where}: no such setting")
        elif item["type"] == "value_error":
            cause = str(item["ctx"]["error"])
            lines.append(f"{where}: {cause}" if where else cause)
        elif item["type"] == "missing":
            lines.append(f"{where}: missing")
        else:
            lines.append(f"{where}: {item['msg']} (got {item['input']!r:.60})")
    return lines


class Section(BaseModel):
    """Settings that a user writes. They are frozen, and a mistake raises a `ConfigError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    if not TYPE_CHECKING:

        def __init__(self, /, **settings):
            try:
                super().__init__(**settings)
            except ValidationError as error:
                raise ConfigError(bullets("invalid settings", _mistakes(error))) from None

        # Nested sections are validated without this call, so that all mistakes are gathered.
        __init__.__pydantic_base_init__ = True

    def changed(self, **changes: Any) -> Self:
        """A validated copy with some settings replaced."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | changes)


class Record(BaseModel):
    """Base of the JSON that is stored or sent."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="constants",
        defer_build=True,
    )


R = TypeVar("R", bound=Record)


def parse(kind: type[R], data: bytes, what: str, error: type[FedGAError] = FormatError) -> R:
    """Read a record. The message never quotes the input, which may be secret or hostile."""
    try:
        return kind.model_validate_json(data, strict=True)
    except ValidationError as cause:
        first = cause.errors(include_url=False)[0]
        where = ".".join(map(str, first["loc"]))
        if where == "version":
            raise error(f"{what} has a format version that this release cannot read") from None
        raise error(f"{what} is malformed: {where!r:.80}: {first['msg']!r:.120}") from None
