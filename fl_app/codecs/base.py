"""The contract that every codec keeps. tests/codecs/test_conformance.py checks it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import ClassVar

from fl_app.codecs.container import Piece, frame
from fl_app.codecs.layout import Array, Arrays, Layout, contiguous, layout_of
from fl_app.codecs.reader import Reader
from fl_app.codecs.reference import Reference


@dataclass(frozen=True)
class Codec(ABC):
    """A frozen dataclass with no state; its fields are the options of its spec.

    A subclass codes values alone. Names, shapes, the reference's digest and the checksum are
    handled here. It never changes its inputs, and malformed data raises PayloadError.
    """

    name: ClassVar[str]

    @property
    def uses_reference(self) -> bool:
        return True

    @property
    def spec(self) -> str:
        options = [
            f"{field.name}={getattr(self, field.name)}".lower()
            for field in fields(self)
            if getattr(self, field.name) != field.default
        ]
        return f"{self.name}:{','.join(options)}" if options else self.name

    def encode(self, arrays: Arrays, reference: Arrays | None = None) -> bytes:
        """One payload for a whole model. `reference` is a model that the decoder holds too."""
        held = Reference(reference) if reference and self.uses_reference else None
        arrays = contiguous(arrays)
        layout = layout_of(arrays)
        body = self.encode_body(layout, arrays, held.matched(layout) if held else {})
        return frame(self.spec, layout, held, body)

    @abstractmethod
    def encode_body(self, layout: Layout, arrays: Arrays, reference: Arrays) -> Iterable[Piece]:
        """`reference` has some of the tensors, in the same shapes and dtypes. All are C-ordered."""

    @abstractmethod
    def decode_body(self, layout: Layout, body: Reader, reference: Arrays) -> dict[str, Array]:
        """New, writable arrays in the order of `layout`."""
