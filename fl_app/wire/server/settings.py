"""How a grid codes its messages, checked once."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fl_app.codecs import Codec, get_codec
from fl_app.codecs.base import check_exact
from fl_app.codecs.pairing import (
    check_downlink,
    default_downlink,
    lossless_companion,
    uses_feedback,
)
from fl_app.codecs.registry import load_codec
from fl_app.errors import InputError


@dataclass(frozen=True)
class Settings:
    """The arguments of CodecGrid, with their defaults filled in."""

    codec: Codec
    downlink: Codec
    error_feedback: bool
    exact: frozenset[str]
    # None if the app has not said which tensors are variances. A strategy leaves it to the grid.
    variances: frozenset[str] | None = field(default=None, compare=False)

    @classmethod
    def choose(
        cls,
        codec: str | Codec,
        downlink: str | Codec | None,
        error_feedback: bool | None,
        exact: Collection[str],
        variances: Collection[str] | None = None,
    ) -> Settings:
        up = load_codec(codec)
        down = load_codec(downlink) if downlink else default_downlink(up)
        for chosen in up, down:
            if get_codec(chosen.spec) != chosen:
                raise InputError(
                    f"clients build a codec from its spec, and {chosen.spec!r} does not give "
                    f"{chosen!r}; give each class a `name` of its own"
                )
        check_downlink(down)
        named = None if variances is None else check_exact(variances, variances, "variances")
        return cls(up, down, uses_feedback(up, error_feedback), check_exact(exact, exact), named)

    @property
    def lossless_names(self) -> frozenset[str]:
        return self.exact | (self.variances or frozenset())

    def check_names(self, model: Collection[str]) -> None:
        check_exact(self.exact, model)
        check_exact(self.variances or (), model, "variances")

    @property
    def usual_specs(self) -> list[str]:
        """The codecs that every round uses. Without exact tensors, few rounds need another."""
        return self.specs if self.lossless_names else sorted({self.codec.spec, self.downlink.spec})

    @property
    def specs(self) -> list[str]:
        """Every codec that a round may use."""
        return sorted({self.codec.spec, self.downlink.spec, lossless_companion(self.codec).spec})

    def __str__(self) -> str:
        """As arguments."""
        text = f"{self.codec.spec!r}, {self.downlink.spec!r}"
        if self.error_feedback != self.codec.needs_feedback:
            text += f", error_feedback={self.error_feedback}"
        return text + (f", exact={sorted(self.exact)}" if self.exact else "")
