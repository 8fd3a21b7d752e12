"""The models that bench_torch.py times, from the `settings` of `snug bench --json`.

They are written out here, without `transformers`, so that attention is given no mask and takes its fastest kernel,
projections of one input are one matmul, and the process holds nothing that training does not need. Under LoRA each
projection is a layer of its own, as `peft` needs it.

A block returns the residual stream and what is still to be added to it. So one that is compiled by itself still fuses
that sum with the next norm.
"""

import importlib.metadata
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

ROPE_THETA = 1e4  # no value is faster than another
LORA_SCALE = 2  # likewise

Stream = tuple[torch.Tensor, torch.Tensor]


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Each is [sequences, length, heads, head size]."""
    heads_first = (part.transpose(1, 2) for part in (q, k, v))
    mixed = functional.scaled_dot_product_attention(*heads_first, is_causal=True, enable_gqa=q.size(2) != k.size(2))
    return mixed.transpose(1, 2).flatten(2)


class Projections(nn.Module):  # type: ignore[misc]
    """Several linear layers on one input."""

    def __init__(self, inputs: int, outputs: list[int], *, bias: bool, joined: bool) -> None:
        super().__init__()
        self.outputs = outputs
        self.parts = nn.ModuleList(nn.Linear(inputs, size, bias) for size in ([sum(outputs)] if joined else outputs))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = tuple(part(x) for part in self.parts)
        return results if len(results) > 1 else tuple(results[0].split(self.outputs, -1))


class Adapted(nn.Module):  # type: ignore[misc]
    """The maths of peft's LoRA layer, without dropout."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.a, self.b = nn.Linear(base.in_features, rank, bias=False), nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base(x) + self.b(self.a(x)) * LORA_SCALE


class Gpt2(nn.Module):  # type: ignore[misc]  # torch is not type-checked
    def __init__(self, settings: dict[str, Any], vocab: int) -> None:
        super().__init__()
        width, inner, self.heads = settings["width"], settings["inner"], settings["heads"]
        linears = {"qkv": (width, 3 * width), "mix": (width, width), "up": (width, inner), "down": (inner, width)}
        self.table, self.positions = nn.Embedding(vocab, width), nn.Embedding(settings["context"], width)
        self.blocks = nn.ModuleList(
            nn.ModuleDict(
                {"ln_1": nn.LayerNorm(width), "ln_2": nn.LayerNorm(width)}
                | {name: nn.Linear(*sizes) for name, sizes in linears.items()}
            )
            for _ in range(settings["layers"])
        )
        self.norm = nn.LayerNorm(width)

    def embed(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.table(inputs) + self.positions.weight[: inputs.size(1)]

    def run_block(self, block: nn.Module, x: torch.Tensor, added: torch.Tensor | None) -> Stream:
        x = x if added is None else x + added
        x = x + block.mix(attend(*block.qkv(block.ln_1(x)).unflatten(2, (3 * self.heads, -1)).chunk(3, 2)))
        return x, block.down(functional.gelu(block.up(block.ln_2(x)), approximate="tanh"))


class Llama(nn.Module):  # type: ignore[misc]
    """Qwen2 and Qwen3 too."""

    def __init__(self, settings: dict[str, Any], vocab: int) -> None:
        super().__init__()
        width, inner, size = settings["width"], settings["inner"], settings["head_size"]
        self.head_size, joined = size, "lora_rank" not in settings
        qkv = [settings[key] * size for key in ("heads", "kv_heads", "kv_heads")]
        head_norm = nn.RMSNorm if settings["family"] == "qwen3" else nn.Identity
        self.table = nn.Embedding(vocab, width)
        self.blocks = nn.ModuleList(
            nn.ModuleDict(
                {
                    "norm_1": nn.RMSNorm(width),
                    "qkv": Projections(width, qkv, bias=settings["family"] == "qwen2", joined=joined),
                    "q_norm": head_norm(size),
                    "k_norm": head_norm(size),
                    "mix": nn.Linear(qkv[0], width, bias=False),
                    "norm_2": nn.RMSNorm(width),
                    "gate_and_up": Projections(width, [inner, inner], bias=False, joined=joined),
                    "down": nn.Linear(inner, width, bias=False),
                }
            )
            for _ in range(settings["layers"])
        )
        self.norm = nn.RMSNorm(width)
        angles = torch.arange(settings["seq_len"])[:, None, None] * ROPE_THETA ** (torch.arange(0, size, 2) / -size)
        self.cos, self.sin = angles.cos(), angles.sin()

    def turn(self, heads: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        first, second = heads.chunk(2, -1)
        return torch.cat([first * self.cos - second * self.sin, second * self.cos + first * self.sin], -1).to(dtype)

    def embed(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.table(inputs)

    def run_block(self, block: nn.Module, x: torch.Tensor, added: torch.Tensor | None) -> Stream:
        x = x if added is None else x + added
        q, k, v = (part.unflatten(2, (-1, self.head_size)) for part in block.qkv(block.norm_1(x)))
        x = x + block.mix(attend(self.turn(block.q_norm(q), v.dtype), self.turn(block.k_norm(k), v.dtype), v))
        gate, up = block.gate_and_up(block.norm_2(x))
        return x, block.down(functional.silu(gate) * up)


def has_peft() -> bool:
    return importlib.util.find_spec("peft") is not None


def describe_adapters() -> str:
    return f"peft {importlib.metadata.version('peft')}" if has_peft() else "plain LoRA"


def add_adapters(model: nn.Module, rank: int, frozen_dtype: torch.dtype) -> None:
    """Freezes the model, and gives each linear layer an adapter in fp32."""
    model.requires_grad_(False).to(frozen_dtype)
    linears = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    if has_peft():
        peft = importlib.import_module("peft")
        config = peft.LoraConfig(r=rank, lora_alpha=LORA_SCALE * rank, target_modules=list(linears))
        peft.inject_adapter_in_model(config, model)
    else:
        for name, linear in linears.items():
            model.set_submodule(name, Adapted(linear, rank))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def make_model(settings: dict[str, Any], vocab: int) -> nn.Module:
    model = (Gpt2 if settings["family"] == "gpt2" else Llama)(settings, vocab)
    model.head = model.table.weight if settings["tied_head"] else nn.Parameter(torch.empty_like(model.table.weight))
    for parameter in model.parameters():
        if parameter.dim() == 2:
            nn.init.normal_(parameter, std=0.02)
    if "lora_rank" in settings:
        add_adapters(model, settings["lora_rank"], torch.bfloat16 if settings["device"] == "cuda" else torch.float32)
    return model


def head_loss(model: nn.Module, x: torch.Tensor, added: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    logits = functional.linear(model.norm(x + added), model.head)
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")


def make_loss(model: nn.Module, mode: str) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """The summed loss of inputs and targets. "by-block" compiles a deep model in the time of a shallow one."""

    def compiled_if(wanted: str, function: Callable[..., Any]) -> Any:
        return torch.compile(function, fullgraph=True, dynamic=False) if mode == wanted else function

    run_block, run_head = compiled_if("by-block", model.run_block), compiled_if("by-block", head_loss)

    def summed_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x, added = model.embed(inputs), None
        for block in model.blocks:
            x, added = run_block(block, x, added)
        return run_head(model, x, added, targets)

    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = compiled_if("compiled", summed_loss)
    return loss
