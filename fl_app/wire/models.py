"""The models that the server has sent, on disk by digest, and the payloads made from them."""

from dataclasses import dataclass
from pathlib import Path

from flwr.app import ArrayRecord

from fl_app.codecs import Arrays, Codec, digest
from fl_app.codecs.layout import layout_of
from fl_app.wire.records import Opaque, split_record
from fl_app.wire.storage import load_arrays, save_arrays


@dataclass(frozen=True)
class Stored:
    digest: str
    opaque: dict[str, Opaque]
    nbytes: int


class ModelStore:
    """Only the newest model and the newest payload stay in memory."""

    def __init__(self, folder: Path, codec: Codec) -> None:
        self._folder, self._codec = folder, codec
        self._digests: set[str] = set()
        self._first: str | None = None
        self._newest: tuple[list[tuple[str, bytes]], Stored, Arrays] | None = None
        self._payload: tuple[tuple[str, str | None], bytes] | None = None

    def add(self, record: ArrayRecord) -> Stored:
        # A round's messages share the same bytes objects, which makes this comparison free.
        contents = [(name, entry.data) for name, entry in record.items()]
        if self._newest is None or self._newest[0] != contents:
            arrays, opaque = split_record(record)
            stored = Stored(digest(arrays), opaque, layout_of(arrays).nbytes)
            if stored.digest not in self._digests:
                save_arrays(self._folder / stored.digest, arrays)
                self._digests.add(stored.digest)
            self._first = self._first or stored.digest
            self._newest = contents, stored, arrays
        return self._newest[1]

    def get(self, model: str | None) -> Arrays | None:
        if self._newest and self._newest[1].digest == model:
            return self._newest[2]
        return load_arrays(self._folder / model) if model and model in self._digests else None

    def payload(self, model: str, held: str | None) -> tuple[bytes, str | None]:
        """The payload for a client that holds `held`, and the reference that it needs."""
        if not self._codec.uses_reference:
            held = None
        if held == model:
            return b"", held
        if self._payload is None or self._payload[0] != (model, held):
            arrays, reference = self.get(model), self.get(held)
            if arrays is None:
                raise OSError(f"the server's copy of a model is missing from {self._folder}")
            if held and not reference:
                return self.payload(model, None)
            self._payload = (model, held), self._codec.encode(arrays, reference)
        return self._payload[1], held

    def keep_only(self, needed: set[str | None]) -> None:
        """The first model stays too, for clients that join late and can build it."""
        newest = self._newest and self._newest[1].digest
        for model in self._digests - needed - {self._first, newest}:
            (self._folder / model).unlink(missing_ok=True)
            self._digests.remove(model)
