"""snug's optimizer settings, applied to torch.optim."""

import torch

from job import Optimizer


def make_optimizer(parameters: list[torch.Tensor], settings: Optimizer, fused: bool = False) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in parameters if p.dim() == 2], "weight_decay": settings.weight_decay},
        {"params": [p for p in parameters if p.dim() != 2], "weight_decay": 0.0},
    ]
    if settings.name == "adafactor":
        return torch.optim.Adafactor(groups, lr=settings.lr)
    if settings.name != "adamw":
        raise SystemExit(f'the PyTorch side has no optimizer "{settings.name}". Add --set optimizer.name=adamw.')
    return torch.optim.AdamW(groups, lr=settings.lr, betas=settings.betas, eps=settings.eps, fused=fused)
