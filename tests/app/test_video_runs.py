"""Whole runs on video, through the real ServerApp and ClientApp."""

from types import SimpleNamespace

import numpy as np
import pytest

from fl_app.errors import InputError
from fl_app.tasks.data import load_dataset
from fl_app.tasks.data.array_cache import cache_folder
from fl_app.tasks.data.video import moving_digits
from tests.app.test_resume import run_here

DIGITS = {"dataset": "moving-digits", "clients": 2, "rounds": 2, "test-clips": 2}


@pytest.fixture(autouse=True, scope="module")
def fewer_subjects(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # For the data alone: with a new cache, the codecs' kernels would compile again.
        folder = tmp_path_factory.mktemp("cache")
        dirs = SimpleNamespace(user_cache_path=lambda _: folder)
        patch.setattr("fl_app.tasks.data.array_cache.platformdirs", dirs)
        patch.setattr(moving_digits, "SUBJECTS", 10)
        yield


def test_tiny3d_learns_the_motion(tmp_path):
    options = {"rounds": 3, "eval-every": 3, "local-epochs": 5, "optimizer": "adam", "lr": 0.01}
    assert run_here(tmp_path, DIGITS | options)["accuracy"] > 0.8


def test_a_class_is_a_motion_and_nothing_else():
    data = load_dataset("moving-digits")
    for video, label in zip(data.inputs, data.labels, strict=True):
        first, second = data.cache.frames(video, 0, 2)[:, 0]
        step = np.array(moving_digits.DIRECTIONS[data.classes[label]])
        assert any((np.roll(first, speed * step, (0, 1)) == second).all() for speed in (1, 2))


@pytest.mark.parametrize(
    "options", [{"algorithm": "fedbn", "partition": "subject"}, {"codec": "stc:ratio=0.04"}]
)
def test_a_folder_of_videos_trains_repeatably(tmp_path, options):
    load_dataset("moving-digits")
    [folder] = cache_folder("moving-digits").glob("v*")
    options = DIGITS | options | {"dataset": str(folder), "image-size": 16, "clip-length": 3}
    first, second = (run_here(tmp_path / name, options) for name in "ab")
    assert first["model_sha256"] == second["model_sha256"] and first["bytes_up"] > 0


def test_an_unreadable_clip_stops_a_run_before_it_begins(tmp_path):
    for name in "ab":
        (tmp_path / "data" / name).mkdir(parents=True)
        (tmp_path / "data" / name / "clip.mp4").write_text("junk")
    with pytest.raises(InputError, match=r"2 clip\(s\) of 2 cannot be read.*a/clip.mp4"):
        run_here(tmp_path / "run", DIGITS | {"dataset": str(tmp_path / "data")})
    assert not (tmp_path / "run").exists()
