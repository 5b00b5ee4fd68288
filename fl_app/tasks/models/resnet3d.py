"""3D ResNet-50s: I3D (Wang et al., 2018), SlowOnly and SlowFast (Feichtenhofer et al., 2019).

The tensors have PyTorchVideo's names, so that its checkpoints load.
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

DEPTHS = 3, 4, 6, 3
# The fast path has this many frames for each slow one, and is this many times narrower.
FAST_FRAMES, FAST_NARROWING = 4, 8
# A branch starts at 1 / sqrt(blocks), so that the whole sum neither grows nor lacks gradients.
BRANCH_SCALE = sum(DEPTHS) ** -0.5
# For each stage, the lengths in time of its blocks' first kernels, which take turns.
SLOW_KERNELS = (1,), (1,), (3,), (3,)
I3D_KERNELS = (3,), (3, 1), (3, 1), (1, 3)


def slowonly(num_classes: int) -> nn.Module:
    return _named(blocks=nn.Sequential(*_path(1, SLOW_KERNELS), _head(2048, num_classes)))


def i3d(num_classes: int) -> nn.Module:
    blocks = _path(5, I3D_KERNELS)
    blocks.insert(2, nn.MaxPool3d((2, 1, 1), ceil_mode=True))
    return _named(blocks=nn.Sequential(*blocks, _head(2048, num_classes)))


def slowfast(num_classes: int) -> nn.Module:
    slow = _path(1, SLOW_KERNELS, lateral_share=2 / FAST_NARROWING)
    fast = _path(5, [(3,)] * 4, width=64 // FAST_NARROWING)
    fused = [channels // FAST_NARROWING for channels in (64, 256, 512, 1024, 0)]
    stages = [TwoPaths(*stage) for stage in zip(slow, fast, fused, strict=True)]
    head = _head(2048 + 2048 // FAST_NARROWING, num_classes)
    return _named(paths=Fork(), blocks=nn.Sequential(*stages, Join(), head))


class Bottleneck(nn.Module):
    def __init__(self, channels: int, inner: int, frames: int, stride: int) -> None:
        super().__init__()
        out = 4 * inner
        self.branch1_conv = nn.Identity() if channels == out else _conv(channels, out, 1, 1, stride)
        self.branch1_norm = nn.Identity() if channels == out else nn.BatchNorm3d(out)
        last_norm = nn.BatchNorm3d(out)
        nn.init.constant_(last_norm.weight, BRANCH_SCALE)
        self.branch2 = _named(
            conv_a=_conv(channels, inner, frames, 1),
            norm_a=nn.BatchNorm3d(inner),
            relu_a=nn.ReLU(inplace=True),
            conv_b=_conv(inner, inner, 1, 3, stride),
            norm_b=nn.BatchNorm3d(inner),
            relu_b=nn.ReLU(inplace=True),
            conv_c=_conv(inner, out, 1, 1),
            norm_c=last_norm,
        )

    def forward(self, clips: Tensor) -> Tensor:
        return relu(self.branch1_norm(self.branch1_conv(clips)) + self.branch2(clips), inplace=True)


class Fork(nn.Module):
    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        last = clips.shape[2] - 1
        count = last // FAST_FRAMES + 1
        return clips[:, :, [step * last // max(1, count - 1) for step in range(count)]], clips


class TwoPaths(nn.Module):
    """One stage of each path. Then the fast path's `fused` channels feed the slow one."""

    def __init__(self, slow: nn.Module, fast: nn.Module, fused: int) -> None:
        super().__init__()
        self.multipathway_blocks = nn.ModuleList([slow, fast])
        self.multipathway_fusion = _lateral(fused) if fused else None

    def forward(self, paths: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        slow, fast = self.multipathway_blocks[0](paths[0]), self.multipathway_blocks[1](paths[1])
        if self.multipathway_fusion is not None:
            slow = torch.cat([slow, self.multipathway_fusion(fast)], 1)
        return slow, fast


class Join(nn.Module):
    def forward(self, paths: tuple[Tensor, Tensor]) -> Tensor:
        return torch.cat([path.mean((2, 3, 4), keepdim=True) for path in paths], 1)


def _path(
    stem_frames: int, kernels: Sequence[Sequence[int]], width: int = 64, lateral_share: float = 0
) -> list[nn.Module]:
    """A stem and four stages, each with room for a `lateral_share` of further input channels."""
    stem = _named(
        conv=_conv(3, width, stem_frames, 7, stride=2),
        norm=nn.BatchNorm3d(width),
        relu=nn.ReLU(inplace=True),
        pool=nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
    )
    stages, channels = [stem], width
    for stage, (depth, frames) in enumerate(zip(DEPTHS, kernels, strict=True)):
        channels += round(channels * lateral_share)
        inner, blocks = width * 2**stage, nn.Sequential()
        for block in range(depth):
            stride = 2 if stage and not block else 1
            blocks.append(Bottleneck(channels, inner, frames[block % len(frames)], stride))
            channels = 4 * inner
        stages.append(_named(res_blocks=blocks))
    return stages


def _lateral(channels: int) -> nn.Module:
    conv = nn.Conv3d(channels, 2 * channels, (7, 1, 1), (FAST_FRAMES, 1, 1), (3, 0, 0), bias=False)
    return _named(conv_fast_to_slow=conv, norm=nn.BatchNorm3d(2 * channels), relu=nn.ReLU())


def _head(features: int, num_classes: int) -> nn.Module:
    return _named(
        pool=nn.AdaptiveAvgPool3d(1),
        flatten=nn.Flatten(),
        dropout=nn.Dropout(0.5),
        proj=nn.Linear(features, num_classes),
    )


def _conv(channels: int, out: int, frames: int, side: int, stride: int = 1) -> nn.Module:
    padding = frames // 2, side // 2, side // 2
    return nn.Conv3d(channels, out, (frames, side, side), (1, stride, stride), padding, bias=False)


def _named(**layers: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(layers))
