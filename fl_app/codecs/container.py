"""The frame around every codec's data: header, layout, reference digest and checksum."""

import io
from collections.abc import Iterable, Iterator
from compression import zstd
from dataclasses import dataclass
from itertools import chain

import xxhash

from fl_app.codecs import entropy
from fl_app.codecs.layout import Array, Layout
from fl_app.codecs.reader import PayloadError, Reader, require, with_length
from fl_app.codecs.reference import Reference

type Piece = bytes | Array

MAGIC = b"PFLW"
# The newest format. Earlier ones are still read.
VERSION = 2
DIGEST_SIZE = 16
CHECKSUM_SIZE = 8
LONGEST_LAYOUT = 2**24
# Zstandard makes no use of a shorter dictionary, and Python refuses one.
SHORTEST_DICTIONARY = 8
# A longer layout counts towards the decoder's limit: parsed, each of its bytes can take this many.
SHORT_LAYOUT, LAYOUT_GROWTH = 2**20, 32


def frame(
    spec: str, layout: Layout, reference: Reference | None, body: Iterable[Piece], version: int = 1
) -> bytes:
    # BytesIO hands over its buffer without a copy, which joining the pieces would need.
    payload = io.BytesIO()
    payload.writelines(frame_pieces(spec, layout, reference, body, version))
    return payload.getvalue()


def frame_pieces(
    spec: str, layout: Layout, reference: Reference | None, body: Iterable[Piece], version: int = 1
) -> Iterator[Piece]:
    header = MAGIC + bytes([version, reference is not None, len(spec)]) + spec.encode("ascii")
    checksum, trailer = xxhash.xxh3_64(), (held.digest() for held in [reference] if held)
    for piece in chain([header, with_length(_pack_layout(layout, reference))], body, trailer):
        checksum.update(piece)
        yield piece
    yield checksum.digest()


def with_checksum(content: bytes | bytearray) -> bytes:
    """A payload from all of it but the checksum, for checking what lies behind that guard."""
    return bytes(content) + xxhash.xxh3_64_digest(content)


def _pack_layout(layout: Layout, reference: Reference | None) -> bytes:
    if reference and layout.text == reference.layout.text:
        return b""
    if len(layout.text) > LONGEST_LAYOUT:
        raise ValueError(f"the tensors' names and shapes take more than {LONGEST_LAYOUT} bytes")
    return zstd.compress(layout.text, zstd_dict=_dictionary(reference))


def _dictionary(reference: Reference | None) -> zstd.ZstdDict | None:
    if not reference or len(reference.layout.text) < SHORTEST_DICTIONARY:
        return None
    return zstd.ZstdDict(reference.layout.text, is_raw=True)


@dataclass(frozen=True)
class Frame:
    """The parts of a payload whose checksum is right."""

    version: int
    spec: str
    packed_layout: memoryview
    body: Reader
    reference_digest: bytes | None

    @classmethod
    def open(cls, payload: bytes | memoryview) -> Frame:
        data = memoryview(payload)
        if data[: len(MAGIC)] != MAGIC:
            raise PayloadError("not a Pressflower payload, or one that is damaged at its start")
        content = data[:-CHECKSUM_SIZE]
        if xxhash.xxh3_64_digest(content) != data[-CHECKSUM_SIZE:]:
            raise PayloadError("the payload is damaged or cut short: its checksum is wrong")
        reader = Reader(content[len(MAGIC) :])
        if not 1 <= (version := reader.byte()) <= VERSION:
            raise PayloadError(
                f"the payload has format version {version} and this release reads up to "
                f"{VERSION}; upgrade Pressflower"
            )
        has_reference = reader.byte()
        spec = str(reader.take(reader.byte()), "ascii", "replace")
        require(spec.isprintable(), "its codec's name has control characters")
        packed_layout = reader.sized()
        if not has_reference:
            return cls(version, spec, packed_layout, reader, None)
        body = Reader(reader.take(max(len(reader.rest) - DIGEST_SIZE, 0)))
        return cls(version, spec, packed_layout, body, bytes(reader.take(DIGEST_SIZE)))

    def layout(self, reference: Reference | None, max_bytes: int) -> Layout:
        if reference and not self.packed_layout:
            return reference.layout
        longest = min(SHORT_LAYOUT + max_bytes // LAYOUT_GROWTH, LONGEST_LAYOUT)
        try:
            text = entropy.decompress_bytes(self.packed_layout, longest, _dictionary(reference))
            return Layout.parse(text)
        except ValueError as error:
            raise PayloadError(f"the payload's list of tensors is malformed: {error}") from error
