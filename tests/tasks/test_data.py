import io
import pickle
import struct
import subprocess
import sys
import urllib.error
import zipfile

import numpy as np
import pytest
from PIL import Image

from fl_app._util.files import read_text, read_toml
from fl_app.config import RunConfig
from fl_app.errors import InputError
from fl_app.tasks.data import Dataset, load_dataset, partitions
from fl_app.tasks.site import Site

SMALL = RunConfig.parse({"image-size": 4})


def save_image(path, colour=(200, 30, 30), size=(12, 10), mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)


def class_folders(root, classes=("cat", "dog"), count=5):
    for label, name in enumerate(classes):
        for index in range(count):
            save_image(root / name / f"{index}.png", (100 * label, index, 0))


def labels_file(*labels):
    return struct.pack(">2i", 2049, len(labels)) + bytes(labels)


def test_a_named_set_needs_no_writable_cache(tmp_path, monkeypatch):
    expected = load_dataset("digits").fingerprint()
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert load_dataset("digits").fingerprint() == expected


def test_pixels_scale_as_they_would_in_float64():
    pixels = np.arange(256, dtype=np.uint8).reshape(-1, 1, 1, 1)
    data = Dataset.build(pixels, np.arange(256) % 2, ["a", "b"])
    assert (data.batch(data.everything)[0] == ((pixels - 127.5) / 127.5).astype("f4")).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_load_as_windows_saves_them(tmp_path, encoding):
    (path := tmp_path / "config.toml").write_bytes('dataset = "Café"\r\n'.encode(encoding))
    assert read_toml(path) == {"dataset": "Café"}
    with pytest.raises(InputError, match="too large"):
        read_text(path, 8)


def test_digits_has_a_fixed_split_by_class():
    data = load_dataset("digits")
    assert (len(data.train), len(data.test), data.input_shape) == (1438, 359, (1, 8, 8))
    assert set(np.bincount(data.labels[data.test])) <= {35, 36, 37}
    inputs, _ = data.batch(data.train)
    assert (inputs.mean(), inputs.std()) == pytest.approx((0, 1), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "folder"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")]
)
def test_idx_sets_load_through_torchvision_until_cached(tmp_path, monkeypatch, name, folder):
    raw = tmp_path / folder / "raw"
    raw.mkdir(parents=True)
    for split, count in ("train", 6), ("t10k", 4):
        images = struct.pack(">4i", 2051, count, 28, 28) + b"\xff" * count * 784
        (raw / f"{split}-images-idx3-ubyte").write_bytes(images)
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(labels_file(*range(count)))
    data = load_dataset(name, str(tmp_path))
    inputs, labels = data.batch(data.test)
    assert inputs.shape == (4, 1, 28, 28) and (inputs == 1).all()
    assert labels.tolist() == [0, 1, 2, 3] and len(data.classes) == 10
    (raw / "t10k-labels-idx1-ubyte").write_bytes(labels_file(3, 2, 1, 0))
    assert load_dataset(name, str(tmp_path)).labels[-4:].tolist() == [3, 2, 1, 0]
    monkeypatch.setattr(f"torchvision.datasets.{folder}", None)
    assert load_dataset(name, str(tmp_path)).labels[-4:].tolist() == [3, 2, 1, 0]


def test_cifar10_loads_through_torchvision(tmp_path, monkeypatch):
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    folder = tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    red = np.repeat([[255, 0, 0]], 1024, axis=1).astype(np.uint8)
    for label, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        (folder / name).write_bytes(pickle.dumps({"data": red, "labels": [label]}))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    data = load_dataset("cifar10", str(tmp_path))
    inputs, labels = data.batch(data.test)
    assert inputs.mean((0, 2, 3)).tolist() == [1, -1, -1] and labels.tolist() == [5]


def test_a_set_that_cannot_be_downloaded_names_the_folder(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", offline)
    with pytest.raises(InputError, match=f"missing from {tmp_path}.*data-dir"):
        load_dataset("mnist", str(tmp_path))


def test_class_folders_are_split_for_testing(tmp_path):
    class_folders(tmp_path, ("car", "train"))
    data = load_dataset(str(tmp_path))
    assert (data.classes, data.input_shape) == (["car", "train"], (3, 10, 12))
    assert data.labels[data.test].tolist() == [0, 1] and len(data.train) == 8


@pytest.mark.parametrize("test_name", ["test", "Val"])
def test_labels_agree_when_the_test_folder_lacks_a_class(tmp_path, test_name):
    class_folders(tmp_path / "Train", ("ant", "bee", "cow"))
    class_folders(tmp_path / test_name, ("cow",), count=2)
    data = load_dataset(str(tmp_path))
    assert data.labels[data.test].tolist() == [2, 2] and len(data.train) == 15


def test_an_untidy_folder_loads(tmp_path):
    class_folders(tmp_path)
    odd = tmp_path / "cat" / "more [2024]"
    save_image(odd / "a grey.PNG", 51, (40, 7), "L", format="PNG")
    save_image(odd / "b deep.png", 0xCC00, mode="I;16")
    save_image(odd / "c clear.png", (0, 0, 0, 0), mode="RGBA")
    upright = Image.new("L", (10, 12))
    upright.paste(255, (0, 0, 10, 6))
    exif = Image.Exif()
    exif[0x0112] = 3
    upright.rotate(180).save(odd / "d phone.png", exif=exif)
    for junk in "cat/.DS_Store", "cat/._0.png", "dog/Thumbs.db", "notes.txt", "__MACOSX/cat/0.png":
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_text("junk")
    data = load_dataset(str(tmp_path))
    assert data.classes == ["cat", "dog"] and data.inputs.shape == (14, 3, 10, 12)
    assert [set(data.inputs[index].flat) for index in (5, 6, 7)] == [{51}, {204}, {255}]
    assert data.inputs[8, 0, [0, -1], 0].tolist() == [255, 0]


def test_a_changed_image_is_decoded_again(tmp_path):
    class_folders(tmp_path)
    assert load_dataset(str(tmp_path), config=SMALL).inputs[0, :, 0, 0].tolist() == [0, 0, 0]
    save_image(tmp_path / "cat" / "0.png", (1, 2, 3))
    assert load_dataset(str(tmp_path), config=SMALL).inputs[0, :, 3, 3].tolist() == [1, 2, 3]


@pytest.mark.parametrize("length", [0, 60])
def test_an_unreadable_image_is_named(tmp_path, length):
    class_folders(tmp_path)
    broken = tmp_path / "dog" / "3.png"
    broken.write_bytes(broken.read_bytes()[:length][:50])
    with pytest.raises(InputError, match=r"1 image.*dog/3\.png"):
        load_dataset(str(tmp_path))


def test_unreadable_images_can_be_skipped(tmp_path, caplog):
    class_folders(tmp_path)
    (tmp_path / "cat" / "1.png").write_text("junk")
    (tmp_path / "cat" / "link.png").symlink_to("nowhere")
    data = load_dataset(str(tmp_path), config=RunConfig.parse({"skip-unreadable": True}))
    assert data.inputs[:, 1, 0, 0].tolist() == [0, 2, 3, 4, 0, 1, 2, 3, 4]
    assert data.labels.tolist() == [0] * 4 + [1] * 5 and "2 image(s) of 11" in caplog.text
    with pytest.raises(InputError, match=r"cat/1\.png.*link\.png.*skip-unreadable"):
        load_dataset(str(tmp_path))


def test_missing_and_empty_folders_are_explained(tmp_path):
    with pytest.raises(InputError, match="one of digits, mnist, fashion-mnist, cifar10"):
        load_dataset(str(tmp_path / "nothing"))
    with pytest.raises(InputError, match="no class folders"):
        load_dataset(str(tmp_path))
    class_folders(tmp_path, ("cat",))
    with pytest.raises(InputError, match="at least two classes"):
        Site().load(RunConfig(dataset=str(tmp_path)), None)
    (tmp_path / "dog").mkdir()
    with pytest.raises(InputError, match="hold no images: dog"):
        load_dataset(str(tmp_path))


def npz(tmp_path, **changes):
    x, y = np.arange(20.0).reshape(10, 2), np.arange(10) % 2
    arrays = {"x_train": x, "y_train": y, "x_test": x[:4], "y_test": y[:4]} | changes
    np.savez(tmp_path / "set.npz", **{k: v for k, v in arrays.items() if v is not None})
    return load_dataset(str(tmp_path / "set.npz"))


@pytest.mark.parametrize(
    "spell",
    [
        lambda y: y * 6 - 1,
        lambda y: y[:, None].astype(float),
        lambda y: np.eye(2)[y],
        lambda y: np.array(["no", "yes"])[y],
        lambda y: np.array([b"no", b"yes"])[y],
    ],
)
def test_npz_labels_may_be_spelled_any_usual_way(tmp_path, spell):
    y = np.arange(10) % 2
    data = npz(tmp_path, y_train=spell(y), y_test=spell(y[1:5]))
    assert data.labels[data.test].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((9, 7), (1, 9, 7)), ((9, 7, 3), (3, 9, 7)), ((3, 9, 7), (3, 9, 7)), ((5,), (5,))],
)
def test_npz_images_end_up_channels_first(tmp_path, shape, expected):
    data = npz(tmp_path, x_train=np.zeros((10, *shape), np.uint8), x_test=None, y_test=None)
    assert data.input_shape == expected and np.isfinite(data.batch(data.test)[0]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test"),
        ({"x_train": np.zeros((0, 2))}, "x_train in .* is empty"),
        ({"x_train": np.zeros((9, 2))}, "9 rows in x_train but 10"),
        ({"x_test": np.zeros((4, 3))}, r"shape \(2,\) but x_test"),
        ({"x_test": np.full((4, 2), np.nan)}, "NaN"),
        ({"x_test": np.full((4, 2), 1e200)}, "x_test in .* too large"),
        ({"y_train": np.linspace(0, 1, 10)}, "whole numbers"),
        ({"y_test": np.array(list("abab"))}, "no label in common"),
        ({"y_test": np.array([None] * 4)}, "plain arrays"),
    ],
)
def test_a_bad_npz_is_explained(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        npz(tmp_path, **changes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"NUMPY", b"NUMPI", "lacks x_train"), (b"{'descr'", b"('descr\0", "cannot be read")],
)
def test_an_npz_with_a_damaged_array_is_explained(tmp_path, old, new, message):
    np.save(array := io.BytesIO(), np.zeros((4, 2)))
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        archive.writestr("x_train.npy", array.getvalue().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_dataset(str(tmp_path / "data.npz"))


LABELS = np.arange(1000) % 10


def deal(partition, clients, *options):
    shares = partition(LABELS, clients, np.random.RandomState(0), *options)
    assert len(shares) == clients and min(map(len, shares)) > 0
    assert sorted(np.concatenate(shares)) == list(range(1000))
    return shares


def test_iid_shares_are_even():
    assert {len(share) for share in deal(partitions.iid, 7)} == {142, 143}


def test_shards_give_each_client_few_classes():
    assert max(len(set(LABELS[share])) for share in deal(partitions.shards, 10, 2)) == 2


def test_dirichlet_grows_more_skewed_as_alpha_falls():
    def largest_class(alpha):
        shares = deal(partitions.dirichlet, 10, alpha)
        return np.mean([np.bincount(LABELS[share]).max() / len(share) for share in shares])

    assert largest_class(100) < 0.15 and largest_class(0.05) > 0.5


@pytest.mark.parametrize(("clients", "alpha"), [(1000, 0.5), (300, 1e-9), (1, 1)])
def test_dirichlet_leaves_no_client_empty(clients, alpha):
    assert len(deal(partitions.dirichlet, clients, alpha)) == clients


def test_mixed_has_iid_clients_and_then_clients_of_one_class():
    shares = partitions.mixed(LABELS, 50, np.random.RandomState(0), 0.2)
    classes = [set(LABELS[share]) for share in shares]
    assert min(map(len, classes[:10])) > 5 and classes[10:] == [{n % 10} for n in range(40)]
    assert 16 <= min(map(len, shares)) <= max(map(len, shares)) == 20
    assert np.bincount(np.concatenate(shares)).max() == 1


def test_loading_digits_imports_no_slow_library():
    code = (
        "import sys; from fl_app.tasks import agreement, brief, shares, site;"
        "site.Site('digits').profile(site.RunConfig());"
        "print(*{'torch', 'torchvision', 'av', 'pillow_heif'} & sys.modules.keys())"
    )
    load_dataset("digits")  # Fills the cache, which spares the process scikit-learn.
    assert subprocess.check_output([sys.executable, "-c", code]).split() == []
