"""Run folders with chosen contents."""

import json

import numpy as np

from fl_app.config import RunConfig
from fl_app.runs import RunFolder
from fl_app.runs.result import Run


def write_run(path, rounds, options=None, about=None, is_finished=True):
    """Each round is a record, or just its accuracy. It sends 100 bytes up and 50 down in 2 s."""
    folder = RunFolder(str(path))
    folder.write_config(
        RunConfig.parse({"clients": 2, "rounds": len(rounds) or 1, **(options or {})})
    )
    traffic = {"bytes_up": 100, "bytes_down": 50, "raw_bytes_up": 400, "raw_bytes_down": 400}
    records = [
        {"round": number, "seconds": 2.0, "trained": ["0", "1"], **traffic}
        | (record if isinstance(record, dict) else {"accuracy": record})
        for number, record in enumerate(rounds, 1)
    ]
    folder.rounds.write_text("".join(json.dumps(record) + "\n" for record in records))
    if about:
        folder.about.write_text(json.dumps(about))
    if is_finished:
        totals = {key: sum(record[key] for record in records) for key in (*traffic, "seconds")}
        folder.summary.write_text(json.dumps({"format": 1, **records[-1], **totals}))
    return Run(path)


def write_seeds(path, histories, options=None):
    return [
        write_run(path / str(seed), rounds, {"seed": seed, **(options or {})})
        for seed, rounds in enumerate(histories)
    ]


def write_evaluation(path, round_number, classes, examples, with_features=True):
    random = np.random.default_rng(round_number)
    labels = np.arange(examples) % classes
    is_right = random.random(examples) < 0.7
    arrays = {"labels": labels, "predictions": np.where(is_right, labels, (labels + 1) % classes)}
    if with_features:
        centres = round_number / 4 * random.normal(size=(classes, 16))
        features = centres[labels] + random.normal(size=(examples, 16))
        arrays |= {"features": features[:600].astype(np.float16), "feature_labels": labels[:600]}
    path.parent.mkdir(exist_ok=True)
    np.savez(path, round=round_number, **arrays)
