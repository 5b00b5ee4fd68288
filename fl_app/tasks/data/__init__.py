"""Data sets by name or path."""

import platformdirs

from fl_app.errors import InputError
from fl_app.tasks.data.dataset import Dataset
from fl_app.tasks.data.image_folder import load_image_folder
from fl_app.tasks.data.named import NAMED_DATASETS
from fl_app.tasks.data.npz import load_npz
from fl_app.tasks.data.splits import Indices
from fl_app.workdir import user_path

__all__ = ["Dataset", "Indices", "load_dataset"]


def load_dataset(
    source: str,
    data_dir: str | None = None,
    image_size: int | None = None,
    shape: tuple[int, ...] = (),
) -> Dataset:
    """Load a named set, an image folder or an .npz file. A folder's images can get a `shape`."""
    path = user_path(source)
    if image_size and (source in NAMED_DATASETS or path.is_file()):
        raise InputError(f"image-size applies to image folders, and {source!r} is not one")
    if source in NAMED_DATASETS:
        downloads = platformdirs.user_cache_path("pressflower") / "datasets"
        return NAMED_DATASETS[source](user_path(data_dir) if data_dir else downloads)
    try:
        if path.is_dir():
            return load_image_folder(
                path, shape or ((0, image_size, image_size) if image_size else ())
            )
        if path.is_file():
            return load_npz(path)
    except OSError as error:
        raise InputError(f"cannot load the data set {source}: {error}") from error
    raise InputError(
        f"no data set {source!r}: expected one of {', '.join(NAMED_DATASETS)}, "
        f"or an image folder or .npz file at {path}"
    )
