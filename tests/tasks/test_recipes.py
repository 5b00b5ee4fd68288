import pytest
import torch

from fl_app.tasks.local_training import Recipe

LAYOUTS = torch.contiguous_format, torch.channels_last


@pytest.mark.parametrize("weight_layout", LAYOUTS)
@pytest.mark.parametrize("gradient_layout", LAYOUTS)
def test_adam_pairs_each_weight_with_its_own_gradient(weight_layout, gradient_layout):
    weight = torch.zeros(4, 3, 5, 5).contiguous(memory_format=weight_layout).requires_grad_()
    signs = torch.randint(2, weight.shape, generator=torch.Generator().manual_seed(0)) * 2.0 - 1
    weight.grad = signs.contiguous(memory_format=gradient_layout)
    Recipe(optimizer="adamw", lr=0.5).make_step([weight])()
    # Adam's first step is the learning rate, against the gradient's sign.
    assert torch.allclose(weight, -0.5 * signs)
