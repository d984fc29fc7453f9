"""The optimiser: orthogonalised momentum for hidden matrices, and Adam for the rest."""

from collections import defaultdict

import torch
from device import DEVICE, GPU
from torch import nn


def _is_hidden_matrix(name, parameter):
    is_table = name.endswith(".embed.weight")
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= 8 and not is_table


def _orthogonalised(matrices):
    """Five Newton-Schulz steps, on the side that makes the products small."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(torch.bfloat16 if GPU else torch.float)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return (x.mT if tall else x).float().contiguous()


class Muon:
    """All of its state is in tensors, the rate too, so a CUDA graph can hold its step."""

    def __init__(self, modules, momentum, decay):
        self.rate, self.momentum, self.decay = torch.zeros((), device=DEVICE), momentum, decay
        self.parameters, self.by_shape, rest = [], defaultdict(list), []
        for name, parameter in nn.ModuleList(modules).named_parameters():
            self.parameters.append(parameter)
            if _is_hidden_matrix(name, parameter):
                self.by_shape[len(parameter), parameter[0].numel()].append(parameter)
            else:
                rest.append(parameter)
        self.averages = {
            shape: torch.zeros(len(matrices), *shape, device=DEVICE)
            for shape, matrices in self.by_shape.items()
        }
        betas = min(momentum, 0.9), 0.99
        self.adam = torch.optim.AdamW(
            rest, self.rate, betas, weight_decay=0, capturable=GPU, fused=True
        )

    def minimise(self, loss):
        self.step(torch.autograd.grad(loss, self.parameters))

    @torch.no_grad()
    def step(self, gradients):
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        normalised = torch._foreach_div(gradients, norm + 1e-12)
        for parameter, gradient in zip(self.parameters, normalised, strict=True):
            parameter.grad = gradient.contiguous()
        self.adam.step()
        for shape, matrices in self.by_shape.items():
            self._step_matrices(shape, matrices)

    def _step_matrices(self, shape, matrices):
        gradients = torch.stack([matrix.grad.view(shape) for matrix in matrices])
        average = self.averages[shape].lerp_(gradients, 1 - self.momentum)
        directions = _orthogonalised(gradients.lerp(average, self.momentum))
        # This scale gives the updates the size of Adam's, so one rate serves both.
        updates = directions * (0.2 * max(shape) ** 0.5 * self.rate)
        torch._foreach_mul_(matrices, 1 - self.decay * self.rate)
        torch._foreach_sub_(matrices, list(map(torch.Tensor.view_as, updates, matrices)))
