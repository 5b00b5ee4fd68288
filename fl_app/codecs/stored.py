"""Arrays on disk, as `none` payloads: any dtype, in order, with a checksum."""

from pathlib import Path

import numpy as np

from fl_app._util.files import replacing
from fl_app.codecs.container import frame_pieces
from fl_app.codecs.decoding import decode
from fl_app.codecs.layout import Arrays, contiguous, layout_of
from fl_app.codecs.reader import PayloadError
from fl_app.codecs.uncompressed import Uncompressed


def save_arrays(path: Path, arrays: Arrays, durable: bool = False) -> None:
    """Written tensor by tensor, so that no second copy of a model is held."""
    arrays = contiguous(arrays)
    with replacing(path, durable) as draft, draft.open("wb") as file:
        file.writelines(frame_pieces(Uncompressed.name, layout_of(arrays), None, arrays.values()))


def load_arrays(path: Path) -> Arrays | None:
    """None if the file is missing or damaged."""
    try:
        # NumPy asks for huge pages, which makes a large file several times as quick to read.
        return decode(np.fromfile(path, np.uint8).data)
    except FileNotFoundError, PayloadError:
        return None
