import json

import ml_dtypes
import numpy as np
import torch
from safetensors.torch import load_file

from fl_app.runs import RunFolder


def test_the_saved_model_loads_in_torch(tmp_path):
    folder, weight = RunFolder(str(tmp_path)), np.array([[1, 2], [3, 4]], ml_dtypes.bfloat16)
    folder.add_round({"round": 1}, {"w": weight, "tied": weight.T, "count": np.array(7)})
    model = load_file(folder.model)
    assert model["w"].dtype == torch.bfloat16 and model["count"].shape == ()
    assert model["tied"].tolist() == [[1, 3], [2, 4]]


def test_rounds_are_strict_json_and_are_read_only_when_whole(tmp_path):
    folder = RunFolder(str(tmp_path))
    folder.add_round({"round": 1, "loss": float("nan")}, {"w": np.ones(1)})
    line = json.dumps({"round": 2}) + "\n"
    with folder.rounds.open("a", buffering=1) as file:
        print(line[:5], end="", file=file, flush=True)
        assert folder.new_rounds() == [{"round": 1, "loss": None}]
        file.write(line[5:])
    assert folder.new_rounds() == [{"round": 2}]
