"""Checkpoints load as their libraries save them, and a bad one says what is wrong with it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fl_app.checkpoints import read_metadata, read_tensors
from fl_app.errors import InputError

VALUES = [[1.0, 0.5], [2.0, 0.0]]
DTYPES = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")


def state():
    tensors = {name: torch.tensor(VALUES).to(getattr(torch, name)) for name in DTYPES}
    return tensors | {"count": torch.tensor(7), "empty": torch.zeros(0, 3)}


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.safetensors", save_file),
        ("a.PT", torch.save),
        ("a.pyth", lambda s, path: torch.save({"epoch": 3, "model_state": s}, path)),
        ("a.ckpt", lambda s, path: torch.save({"model": {"state_dict": s}, "ema": {}}, path)),
        ("a.bin", lambda s, path: torch.save(s, path, _use_new_zipfile_serialization=False)),
    ],
)
def test_every_dtype_is_read(tmp_path, name, save):
    saved = {key: t for key, t in state().items() if name != "a.bin" or "float8" not in key}
    save(saved, tmp_path / name)
    tensors = read_tensors(tmp_path / name)
    assert tensors.keys() == saved.keys()
    for dtype in tensors.keys() & set(DTYPES):
        assert tensors[dtype].dtype.name == dtype and tensors[dtype].flags.writeable
        assert tensors[dtype].astype(float).tolist() == VALUES
    assert tensors["count"].shape == () and tensors["count"] == 7
    assert tensors["empty"].shape == (0, 3)
    assert read_metadata(tmp_path / name) == {}


def test_npz_of_either_byte_order_is_read(tmp_path):
    np.savez(tmp_path / "a.npz", big=np.array(VALUES, ">f4"), little=np.array(VALUES, "<f4"))
    tensors = read_tensors(tmp_path / "a.npz")
    assert [(a.dtype, a.tolist()) for a in tensors.values()] == [(np.float32, VALUES)] * 2


def test_safetensors_need_no_torch(tmp_path):
    save_file(state(), tmp_path / "a.safetensors", {"round": "3"})
    code = (
        "import sys, pathlib, fl_app.checkpoints as c; path = pathlib.Path(sys.argv[1]);"
        "print(len(c.read_tensors(path)), c.read_metadata(path), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.safetensors"])
    assert output.split() == [b"8", b"{'round':", b"'3'}", b"False"]


def cut_short(save):
    def write(path):
        save(state(), path)
        path.write_bytes(path.read_bytes()[:-9])

    return write


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.pt", lambda path: None, "No such file"),
        ("a.pt", lambda path: path.mkdir(), "Is a directory"),
        ("a.pt", lambda path: path.touch(), "empty"),
        ("a.h5", lambda path: path.write_text("x"), "ends in one of .safetensors"),
        ("a.bin", lambda p: p.write_text("version https://git-lfs.github.com/spec/v1"), "LFS"),
        ("a.pth", lambda path: path.write_text("<html>Not found</html>"), "damaged"),
        ("a.npz", lambda path: path.write_text("<html>Not found</html>"), "damaged"),
        ("a.pt", cut_short(torch.save), "damaged"),
        ("a.safetensors", cut_short(save_file), "damaged"),
        ("a.pt", lambda path: torch.save(torch.nn.Linear(1, 1), path), "Linear.*state_dict"),
        ("a.pt", lambda path: torch.save([torch.ones(1)], path), "holds a list"),
        ("a.pt", lambda path: torch.save({"G": state(), "D": state()}, path), "keys are G; D"),
        ("a.npz", lambda path: np.savez(path), "no tensors"),
        ("a.npz", lambda path: np.savez(path, a=np.array([{}])), "Object arrays"),
        ("a.npz", lambda path: np.savez(path, a=np.array(["x"])), "a is <U1"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"cannot read .*{name}: .*{cause}"):
        read_tensors(tmp_path / name)
