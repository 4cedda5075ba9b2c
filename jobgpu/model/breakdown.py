"""Where the time went. Every moment falls in exactly one part."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import astuple


class Breakdown(Struct, frozen=True):
    active: float = 0.0
    underused: float = 0.0
    running: float = 0.0
    held: float = 0.0
    empty: float = 0.0
    idle: float = 0.0
    unmeasured: float = 0.0

    @property
    def busy(self) -> float:
        return self.active + self.underused + self.running

    @property
    def unused(self) -> float:
        return self.held + self.empty + self.idle

    @property
    def measured(self) -> float:
        return self.busy + self.unused

    @property
    def total(self) -> float:
        return self.measured + self.unmeasured

    def scaled(self, factor: float) -> "Breakdown":
        return Breakdown(*[part * factor for part in astuple(self)])


PARTS: tuple[str, ...] = Breakdown.__struct_fields__


def add_up(breakdowns: Iterable[Breakdown]) -> Breakdown:
    return Breakdown(*map(sum, zip(*map(astuple, breakdowns), strict=True)))
