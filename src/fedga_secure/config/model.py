"""Which model a config trains."""

from typing import Annotated

from pydantic import Field, PositiveInt

from fedga_secure.records import Section

Reference = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]  # module:function


class Model(Section):
    """The `[model]` section: the built-in model's hidden layers, or a function that makes one."""

    hidden: tuple[PositiveInt, ...] = (64, 32)
    factory: Reference | None = None
    threshold: float | None = Field(None, gt=0, lt=1)  # left out, it is chosen on held-out rows
