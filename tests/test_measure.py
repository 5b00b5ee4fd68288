"""`pressflower measure`: real sizes, honest errors, and a word when the input misleads."""

from argparse import Namespace

import numpy as np
import pytest
from safetensors.numpy import save_file

from fl_app.cli import measure as command
from fl_app.codecs import CODECS, get_codec
from fl_app.errors import InputError
from fl_app.measure import measure
from tests.samples import awkward_model, trained

MODEL, REFERENCE = ({"w": array} for array in trained((60, 50)))


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr("fl_app.measure.TIMING_SECONDS", 1e-9)


def test_every_codec_has_the_size_of_its_real_payload(caplog):
    model, reference = awkward_model(1), awkward_model(0)
    rows = measure(model, reference)
    assert [row.codec for row in rows] == [get_codec(name).spec for name in CODECS]
    for row in rows:
        codec = get_codec(row.codec)
        assert row.payload_bytes == len(codec.encode(model, reference, seed=0))
        assert row.ratio == sum(array.nbytes for array in model.values()) / row.payload_bytes
        assert row.is_exact == (row.error == 0) == (not codec.is_lossy)
        assert row.encode_speed > 0 and row.decode_speed > 0
    assert not caplog.text


def test_the_error_is_over_the_update_or_else_over_the_weights():
    model = {"w": np.float32([12, 5]), "mask": np.float32([-np.inf])}
    (row,) = measure(model, model | {"w": np.float32([8, 2])}, ["topk:ratio=0.5"])
    assert row.error == pytest.approx(3 / 5)
    (row,) = measure({"w": model["w"]}, codecs=["topk:ratio=0.5"])
    assert row.error == pytest.approx(5 / 13)


def test_a_reference_that_misleads_is_pointed_out(caplog):
    with pytest.raises(InputError, match=r"has w \[60, 50\].*has module.w \[60, 50\]"):
        measure(MODEL, {"module.w": REFERENCE["w"]})
    measure(MODEL | {"new": np.ones(9000, np.float32)}, REFERENCE, ["none"])
    assert "only 25.0%" in caplog.text and "whole: new" in caplog.text
    measure(MODEL, MODEL, ["none"])
    assert "equals the model" in caplog.text


def test_a_bad_spec_is_named_before_any_file_is_read():
    with pytest.raises(InputError, match="unknown codec 'zip'"):
        measure("gone.pt", codecs=["pcodec", "zip"])


def test_the_command_prints_a_row_a_codec_and_says_why_one_refuses(tmp_path, capsys):
    def printed(model, reference):
        command.measure(Namespace(model=model, reference=reference, codecs=["pcodec", "int8"]))
        return " ".join(capsys.readouterr().out.split())

    save_file(MODEL, tmp_path / "model.safetensors")
    np.savez(before := str(tmp_path / "before.npz"), **REFERENCE)
    output = printed(str(tmp_path), before)
    assert f"pcodec {len(get_codec('pcodec').encode(MODEL, REFERENCE)):,} " in output
    assert "exact" in output and "--reference" not in output
    np.savez(broken := str(tmp_path / "[b]broken.npz"), w=np.float32([1, np.nan]))
    output = printed(broken, None)
    assert "[b]broken.npz" in output and "exact" in output and "the weights themselves" in output
    assert "int8 refused: the update has NaN or infinity in w" in output
