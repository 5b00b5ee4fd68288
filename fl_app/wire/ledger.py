"""The byte ledger."""

from dataclasses import astuple, dataclass


@dataclass
class Ledger:
    """`bytes_*` add up the payloads really sent; `raw_bytes_*` the arrays, without resends."""

    bytes_up: int = 0
    bytes_down: int = 0
    raw_bytes_up: int = 0
    raw_bytes_down: int = 0
    resyncs: int = 0
    lost_states: int = 0

    def __sub__(self, earlier: "Ledger") -> "Ledger":
        return Ledger(
            *(now - then for now, then in zip(astuple(self), astuple(earlier), strict=True))
        )
