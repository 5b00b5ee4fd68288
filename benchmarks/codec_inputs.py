"""Updates to time codecs on: trained once, then kept on disk."""

import argparse
import pydoc_data.topics
from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import nn

from benchmarks import updates
from benchmarks.updates import Update, Weights, load_update, raw_bytes
from fl_app._util.files import replacing
from fl_app.checkpoints import as_array, read_tensors
from fl_app.codecs.layout import contiguous
from fl_app.tasks.local_training import Recipe

type Pair = tuple[Weights, Weights]

LANGUAGE_MODEL = "distilbert/distilgpt2"
STEPS, BATCH, TOKENS = 4, 2, 64
LORA_RANK = 8
SIZES = {"10MB": 10**7, "100MB": 10**8, "1GB": 10**9}
UPDATES = {
    # The lossless codec's constants were chosen on these two, among others.
    **{name: updates.UPDATES[name] for name in ("mnist-mlp", "cifar-vgg16")},
    "fashion-cnn": Update("fashion-mnist", "cnn", 2000, 3, 5, Recipe()),
    "tiny-tensors": Update(
        "fashion-mnist", "benchmarks.codec_inputs:tiny_layers", 256, 2, 2, Recipe()
    ),
}
HALVED = "mnist-mlp-float16", "cifar-vgg16-float16"


def load_input(name: str, options: argparse.Namespace) -> Pair:
    """Weights and the reference that they were trained from. `add_data_options` makes `options`."""
    if name in UPDATES:
        return load_update(name, UPDATES[name], options)
    if name in HALVED:
        weights, reference = load_input(name.removesuffix("-float16"), options)
        return _as_float16(weights), _as_float16(reference)
    if name in SIZES:
        return _resized(*load_input("distilgpt2-float32", options), SIZES[name])
    paths = [options.cache / f"{name}.{part}.safetensors" for part in ("weights", "reference")]
    if not all(path.exists() for path in paths):
        torch.manual_seed(0)
        for path, model in zip(paths, FINE_TUNED[name](), strict=True):
            with replacing(path) as draft:
                save_file(contiguous(model), draft)
    return read_tensors(paths[0]), read_tensors(paths[1])


class _Block(nn.Sequential):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs + 0.05 * super().forward(inputs).tanh()


def tiny_layers(num_classes: int) -> nn.Module:
    """2,000 tensors, nearly all of 16 or 256 values."""
    blocks = [_Block(nn.LayerNorm(16), nn.Linear(16, 16)) for _ in range(499)]
    stem = nn.AvgPool2d(4), nn.Flatten(), nn.Linear(49, 16)
    return nn.Sequential(*stem, *blocks, nn.Linear(16, num_classes))


def _as_float16(model: Weights) -> Weights:
    return {name: a.astype(np.float16) if a.dtype.kind == "f" else a for name, a in model.items()}


def _resized(weights: Weights, reference: Weights, nbytes: int) -> Pair:
    """The transformer's layers, repeated as a deeper model's would be, and cut to size."""
    resized: Pair = {}, {}
    for number, name in enumerate(cycle(name for name in weights if ".h." in name)):
        room = nbytes - raw_bytes(resized[0])
        if not (rows := room // weights[name][0].nbytes):
            break
        for model, source in zip(resized, (weights, reference), strict=True):
            model[f"{number}.{name}"] = source[name][:rows].copy()
    return resized


def _fine_tuned(dtype: torch.dtype, lora: bool = False) -> Pair:
    """A few steps of AdamW on Python's own manual."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=dtype).train()
    if lora:
        model.requires_grad_(False)
        for block in model.transformer.h:
            block.attn.c_attn = _Adapted(block.attn.c_attn).to(dtype)
    trained = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
    text = "".join(pydoc_data.topics.topics.values())[:3000]
    tokens = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)(text, return_tensors="pt").input_ids[0]
    batches = tokens[: (STEPS + 1) * BATCH * TOKENS].view(-1, BATCH, TOKENS)

    def after(batches: torch.Tensor) -> Weights:
        optimizer = torch.optim.AdamW(trained.values(), lr=2e-4 if lora else 5e-5)
        for batch in batches:
            optimizer.zero_grad()
            model(batch, labels=batch).loss.backward()
            optimizer.step()
        return {name: np.array(as_array(tensor)) for name, tensor in trained.items()}

    # Adapters take a step first, since half of a new one is zeros.
    reference = after(batches[:1] if lora else batches[:0])
    return after(batches[1:]), reference


class _Adapted(nn.Module):
    """LoRA (Hu et al., 2022)."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        inputs, outputs = layer.weight.shape
        self.layer = layer
        self.down = nn.Linear(inputs, LORA_RANK, bias=False)
        self.up = nn.Linear(LORA_RANK, outputs, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.layer(inputs) + self.up(self.down(inputs))


FINE_TUNED: dict[str, Callable[[], Pair]] = {
    "distilgpt2-float32": partial(_fine_tuned, torch.float32),
    "distilgpt2-bfloat16": partial(_fine_tuned, torch.bfloat16),
    "lora-float32": partial(_fine_tuned, torch.float32, lora=True),
    "lora-bfloat16": partial(_fine_tuned, torch.bfloat16, lora=True),
}
INPUTS = (*FINE_TUNED, *UPDATES, *HALVED, *SIZES)
