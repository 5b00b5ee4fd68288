"""The global generators, which a user's model may draw from."""

import random

import numpy as np
import torch

from fl_app.seeds import derive_seed


def seed_globals(*path: int | str) -> None:
    seed = derive_seed(*path)
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
