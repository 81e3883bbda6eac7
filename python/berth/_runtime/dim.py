"""A dimension that stays open."""

from dataclasses import dataclass

from .._errors import InputError
from .axes import whole_number


@dataclass(frozen=True)
class Dim:
    """Takes any size from `min` to `max`. The code is tuned for `typical`."""

    min: int = 1
    max: int | None = None
    typical: int | None = None

    def __post_init__(self) -> None:
        for name in ("min", "max", "typical"):
            if (value := getattr(self, name)) is not None or name == "min":
                object.__setattr__(self, name, whole_number("the sizes of a Dim", value))
        sizes = [size for size in (self.min, self.typical, self.max) if size is not None]
        if sizes != sorted(sizes):
            raise InputError(f"a Dim needs min <= typical <= max, but this is {self}")
