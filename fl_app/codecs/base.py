"""The contract that every codec keeps. `check_codec` checks it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import ClassVar

from fl_app._util.specs import Specified
from fl_app.codecs.container import Piece, frame
from fl_app.codecs.layout import Array, Arrays, Layout, contiguous, layout_of
from fl_app.codecs.reader import Reader
from fl_app.codecs.reference import Reference
from fl_app.errors import InputError, first_few


@dataclass(frozen=True)
class Job:
    """The keywords of `Codec.encode`, and the model's layers. Lossless codecs need neither."""

    seed: int | None
    exact: frozenset[str]
    averaged: int
    alone: bool
    changes: frozenset[str]
    # The number of the model's layers, and their mean number of weights.
    layers: int
    layer_size: int


@dataclass(frozen=True)
class Codec(Specified, ABC):
    """A frozen dataclass with no state; its fields are the options of its spec.

    A subclass codes values alone. Names, shapes, the reference's digest and the checksum are
    handled here. It never changes its inputs, and malformed data raises PayloadError.
    """

    is_lossy: ClassVar[bool] = False
    # The oldest format that describes its payloads.
    format_version: ClassVar[int] = 1
    # It leaves most values of an update out.
    is_sparse: ClassVar[bool] = False
    # Its seed must stay on the device.
    adds_privacy_noise: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.name.lower()

    @property
    def uses_reference(self) -> bool:
        return True

    @property
    def shrinks_error(self) -> bool:
        """Whether coding what is left, again and again, leads to the true values."""
        return True

    @property
    def needs_feedback(self) -> bool:
        """Whether training suffers unless each update carries the error of the one before."""
        return False

    @property
    def feedback_decay(self) -> float:
        """The share of its residual that error feedback carries over to the next update."""
        return 1.0

    def for_format(self, version: int) -> Codec:
        """The codec that decodes this one's payloads of that format."""
        return self

    def encode(
        self,
        arrays: Arrays,
        reference: Arrays | None = None,
        *,
        seed: int | None = None,
        exact: Collection[str] = (),
        averaged: int = 0,
        alone: bool = False,
        changes: Collection[str] = (),
        part_of: Arrays | None = None,
    ) -> bytes:
        """One payload for a whole model. `reference` is a model that the decoder holds too.

        A random codec draws from `seed`, or else from the system's entropy. Tensors named in
        `exact` keep every bit. `averaged` says that the receiver takes the mean of this many
        updates and that the error is not fed back, so that noise is better than bias. `alone`
        says that it may judge this update by itself, so that both must be small. Tensors named in
        `changes` hold a change to the reference, or a gradient, instead of new weights.
        `part_of` is the whole model, if `arrays` are only some of its tensors.
        """
        held = Reference(reference) if reference and self.uses_reference else None
        arrays = contiguous(arrays)
        layout = layout_of(arrays)
        exact = check_exact(exact, arrays)
        whole = layout_of(part_of) if part_of else layout
        job = Job(seed, exact, averaged, alone, frozenset(changes), *whole.layers)
        body = self.encode_body(layout, arrays, held.matched(layout) if held else {}, job)
        return frame(self.spec, layout, held, body, self.format_version)

    @abstractmethod
    def encode_body(
        self, layout: Layout, arrays: Arrays, reference: Arrays, job: Job
    ) -> Iterable[Piece]:
        """`reference` has some of the tensors, in the same shapes and dtypes. All are C-ordered."""

    @abstractmethod
    def decode_body(self, layout: Layout, body: Reader, reference: Arrays) -> dict[str, Array]:
        """New, writable arrays in the order of `layout`."""


def check_exact(
    exact: Collection[str], names: Collection[str], option: str = "exact"
) -> frozenset[str]:
    """The names in `exact`, which must all be among `names`."""
    if isinstance(exact, str):
        raise InputError(f"{option} takes a list of tensors' names, such as [{exact!r}]")
    if unknown := sorted(name for name in exact if name not in names):
        raise InputError(
            f"{option} names tensors that the model lacks: {first_few(unknown)}. "
            f"It has {first_few(names)}"
        )
    return frozenset(exact)
