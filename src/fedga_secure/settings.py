"""What the parties to a run agree on, validated once and immutable afterwards."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, ValidationError, field_validator
from pydantic._internal._model_construction import ModelMetaclass

from fedga_secure.errors import ConfigError, FedGAError, FormatError

MAX_PARTICIPANTS = 2000
SchemeName = Literal["ckks", "paillier", "plain"]
StrategyName = Literal["genetic", "patent", "fedavg"]
Pick = Literal["before_training", "after_training", "without_training"]
Name = Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]
MaxWeight = Annotated[float, Field(ge=1, le=65536)]
Factory = Annotated[
    Callable[..., Any], PlainSerializer(lambda f: getattr(f, "__qualname__", type(f).__name__))
]


def list_mistakes(error: ValidationError) -> list[str]:
    lines = []
    for item in error.errors(include_url=False):
        where = ".".join(map(str, item["loc"]))[:200]
        if item["type"] == "extra_forbidden":
            lines.append(f"{where}: no such setting")
        elif item["type"] == "value_error":
            lines.append(f"{where}{': ' * bool(where)}{item['ctx']['error']}")
        elif item["type"] == "missing":
            lines.append(f"{where}: missing")
        else:
            lines.append(f"{where}: {item['msg']} (got {item['input']!r:.60})")
    return lines


def bullets(title: str, lines: list[str], most: int = 40) -> str:
    rest = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "\n  - ".join([f"{title}:", *lines[:most], *rest])


class _RaisesConfigError(ModelMetaclass):
    """Direct construction raises our error; nested validation still gathers every mistake."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except ValidationError as error:
            raise ConfigError(bullets("invalid settings", list_mistakes(error))) from None


class Section(BaseModel, metaclass=_RaisesConfigError):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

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


class Training(Section):
    """A participant's local training in one round. The optimiser starts afresh each round."""

    optimizer: str | Factory = "adam"
    lr: float = Field(0.001, gt=0)
    momentum: float = Field(0.0, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
    batch_size: int = Field(32, ge=1)
    local_steps: int = Field(20, ge=0)
    epochs: int | None = Field(None, ge=1)
    holdout: float = Field(0.2, gt=0, lt=1)

    @field_validator("optimizer")
    @classmethod
    def _known_optimizer(cls, value: object) -> object:
        if isinstance(value, str) and value not in ("adam", "adamw", "sgd"):
            raise ValueError(f"should be 'adam', 'adamw' or 'sgd' (got {value!r})")
        return value


class Evolution(Section):
    """The strategies' knobs. `None` means the chosen strategy's own default."""

    momentum: float | None = Field(None, ge=0, le=0.9)
    max_groups: int | None = Field(None, ge=1, le=8)
    siblings_every: int = Field(4, ge=0)
    jitter: float = Field(0.02, ge=0, le=0.5)
    noise: float | None = Field(None, ge=0, le=0.1)
    keep: float = Field(0.8, gt=0, le=1)
    children: int = Field(3, ge=1, le=8)
    pick: Pick | None = None


class Settings(Section):
    rounds: int = Field(20, ge=1, le=100_000)
    scheme: SchemeName = "ckks"
    strategy: StrategyName = "genetic"
    seed: int = Field(0, ge=0, lt=2**32)
    target_fitness: float | None = None
    patience: int | None = Field(None, ge=1)
    exempt: tuple[Name, ...] = ()
    min_group_size: int = Field(3, ge=1)
    quorum: int | None = Field(None, ge=1)
    deadline: float | None = Field(None, gt=0)
    max_weight: MaxWeight = 64.0
    training: Training = Field(default_factory=Training)
    evolution: Evolution = Field(default_factory=Evolution)

    @property
    def fewest(self) -> int:
        """How many uploads a round needs."""
        return max(self.quorum or 0, self.min_group_size)

    def terms(self) -> dict[str, Any]:
        """What must be equal at every party, by dotted name."""
        return flatten(self.model_dump(mode="json"))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any], there: str) -> list[str]:
    return [
        f"{name!r:.80} is {ours.get(name)!r:.200} here and {theirs.get(name)!r:.200} {there}"
        for name in sorted({*ours, *theirs})
        if ours.get(name) != theirs.get(name)
    ]
