"""Each video is decoded once, the cache keeps to its limit, and results never depend on it."""

import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fl_app.errors import InputError
from fl_app.tasks.data.array_cache import cache_folder
from fl_app.tasks.data.video import cache, room
from tests.tasks.test_video_files import counting, film, frame_numbers, load

VIDEO_BYTES = 5 * 3 * 16 * 16


@pytest.fixture
def passes(monkeypatch):
    seen, decode = [], cache.decode
    monkeypatch.setattr(cache, "decode", lambda *given: seen.append(given[0]) or decode(*given))
    return seen


def four_videos(root):
    for number in range(4):
        noise = np.random.RandomState(number).randint(256, size=(20, 16, 16, 3), dtype=np.uint8)
        film(root / "ab"[number % 2] / f"{number}.avi", noise)
    return root


def entries():
    return sorted(cache_folder("video").glob("[!.]*"))


def cached_videos():
    return sum(entry.stat().st_size for entry in entries()) // VIDEO_BYTES


def clips(data):
    return data.batch(data.everything, np.random.RandomState(0))[0]


def test_loaders_that_start_together_decode_each_video_once(tmp_path, passes):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda root: clips(load(root)), [four_videos(tmp_path)] * 3)
    assert len(passes) == 4 and all((other == first).all() for other in others)
    assert stat.S_IMODE(cache_folder("video").stat().st_mode) == 0o700


def test_a_changed_video_alone_is_decoded_again(tmp_path, passes):
    before = load(four_videos(tmp_path)).fingerprint()
    assert load(tmp_path).fingerprint() == before
    film(tmp_path / "a" / "0.avi", counting(8))
    data = load(tmp_path, clip_length=2)
    assert frame_numbers(data, 0) == [0, 4] and len(passes) == 5 and data.fingerprint() != before


def test_clips_are_the_same_whatever_fits(tmp_path, passes):
    four_videos(tmp_path)
    seen = []
    for fitting in 0, 2, 4, 1:
        data = load(tmp_path, clip_length=2, video_cache=(fitting + 0.5) * VIDEO_BYTES / 1e9)
        passes.clear()
        seen.append(clips(data))
        assert (cached_videos(), len(passes)) == (fitting, 4 - fitting)
    assert all((other == seen[0]).all() for other in seen)


def test_the_longest_unused_set_makes_room_and_still_loads(tmp_path, passes):
    limit = 8 * VIDEO_BYTES / 1e9
    first, second, third = (four_videos(tmp_path / name) for name in "xyz")
    load(first, video_cache=limit)
    evicted = load(second, video_cache=limit)
    kept = load(first, video_cache=limit)
    load(third, video_cache=limit)
    passes.clear()
    expected = clips(kept)
    assert not passes and cached_videos() == 8
    assert (clips(evicted) == expected).all() and len(passes) == 4
    (second / "a" / "0.avi").unlink()
    with pytest.raises(InputError, match=r"0\.avi has changed since the run began"):
        clips(evicted)


def test_a_nearly_full_disk_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(room, "DISK_RESERVE", 2**62)
    assert len(clips(load(four_videos(tmp_path)))) == 4 and not cached_videos()


def test_entries_that_a_power_cut_left_short_are_made_again(tmp_path):
    expected = clips(load(four_videos(tmp_path)))
    for entry, length in zip(entries(), (0, 5, 12, 1000), strict=True):
        entry.write_bytes(entry.read_bytes()[:length])
    (draft := cache_folder("video") / f".{'0' * 32}").touch()
    assert (clips(load(tmp_path)) == expected).all()
    assert cached_videos() == 4 and not draft.exists()


def test_a_recording_is_decoded_once_for_all_its_gestures(tmp_path, passes):
    film(tmp_path / "Subject03/Scene1/Color/rgb1.avi", counting(30))
    (tmp_path / "Subject03/Scene1/Group1.csv").write_text("1,2,9\n2,8,15\n3,21,40\n")
    data = load(tmp_path, clip_length=2)
    assert [frame_numbers(data, index) for index in range(3)] == [[1, 5], [7, 11], [20, 24]]
    assert len(passes) == 1
