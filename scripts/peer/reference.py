"""What snug must compute, in plain PyTorch and `transformers`."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

from job import Job, Optimizer, Sizes
from torch_optimizers import make_optimizer

Tensors = dict[str, torch.Tensor]

NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
NO_TARGET = -100
SHARD_HEADER_WORDS = 256
SHARD_FORMATS = {"<u2": (20240520, 1), "<u4": (20240801, 7)}  # the magic and the version, by the ids' type

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@dataclasses.dataclass(frozen=True)
class Step:
    loss: float
    grad_norm: float
    lr: float
    aux_loss: float | None = None


def write_tokens(path: Path, ids: Sequence[int]) -> None:
    """Writes llm.c's shard: of uint16, if that holds the ids."""
    dtype = "<u2" if max(ids) < 2**16 else "<u4"
    header = np.zeros(SHARD_HEADER_WORDS, "<i4")
    header[:3] = *SHARD_FORMATS[dtype], len(ids)
    path.write_bytes(header.tobytes() + np.array(ids, dtype).tobytes())


def batches(job: Job) -> list[torch.Tensor]:
    """Each step's rows of seq_len + 1 tokens."""
    header = tuple(np.fromfile(job.tokens, "<i4", count=2))
    dtype = next(dtype for dtype, start in SHARD_FORMATS.items() if start == header)
    ids = torch.from_numpy(np.fromfile(job.tokens, dtype, offset=4 * SHARD_HEADER_WORDS).astype("int64"))
    sequences = ids.unfold(0, job.seq_len + 1, job.seq_len)
    return list(sequences[: job.steps * job.batch_size].split(job.batch_size))


def random_model(sizes: Sizes, family: str = "gpt2") -> torch.nn.Module:
    torch.manual_seed(1)
    heads = {"head_dim": sizes.width // sizes.heads, "num_key_value_heads": sizes.heads // math.gcd(sizes.heads, 2)}
    dense = heads | {"intermediate_size": 2 * sizes.width}
    sparse = dense | {"num_local_experts": 4, "num_experts_per_tok": 2}
    others: dict[str, Mapping[str, float | None]] = {
        "gpt2": NO_DROPOUT,
        "mistral": {**dense, "sliding_window": None},
        "mixtral": sparse,
        "qwen3_moe": sparse | {"moe_intermediate_size": sizes.width},
    }
    config = transformers.AutoConfig.for_model(
        family,
        num_hidden_layers=sizes.layers,
        hidden_size=sizes.width,
        num_attention_heads=sizes.heads,
        vocab_size=sizes.vocab,
        max_position_embeddings=sizes.context,
        bos_token_id=sizes.vocab - 1,
        eos_token_id=sizes.vocab - 1,
        attn_implementation="sdpa",
        **others.get(family, dense),
    )
    return transformers.AutoModelForCausalLM.from_config(config)


def auto_class(name: Path | str) -> Any:
    """The one that loads all of a folder: of Qwen3.5, AutoModelForCausalLM takes only the language model."""
    is_wrapped = hasattr(transformers.AutoConfig.from_pretrained(name), "text_config")
    return transformers.AutoModelForImageTextToText if is_wrapped else transformers.AutoModelForCausalLM


def load_model(name: Path | str) -> torch.nn.Module:
    config = transformers.AutoConfig.from_pretrained(name)
    config.update(NO_DROPOUT if config.model_type == "gpt2" else {"attention_dropout": 0.0})
    # The default attention leaves out a soft cap.
    attention = "eager" if getattr(config, "attn_logit_softcapping", None) else None
    model = auto_class(name).from_pretrained(
        name, config=config, dtype=torch.float32, experts_implementation="eager", attn_implementation=attention
    )
    if hasattr(config, "text_config"):  # snug trains only a wrapper's language model
        model.requires_grad_(False)
        model.model.language_model.requires_grad_()
        model.lm_head.requires_grad_()
    return model


def has_experts(model: torch.nn.Module) -> bool:
    return hasattr(model.config, "num_experts_per_tok") and getattr(model.config, "num_local_experts", 1) > 0


def as_stored(model: torch.nn.Module, tensors: Tensors) -> Tensors:
    """Under the names of the model's files, which hold each expert's matrices apart."""
    stored = revert_weight_conversion(model, tensors) if has_experts(model) else tensors
    return {name: tensor.detach().cpu().clone() for name, tensor in stored.items()}


@contextlib.contextmanager
def bf16_residual_stream(model: torch.nn.Module) -> Iterator[None]:
    """Rounds what enters and leaves each block. Autocast alone adds the blocks' results to a stream in fp32."""
    blocks = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    assert len(blocks) == model.config.num_hidden_layers
    with contextlib.ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_pre_hook(lambda _, inputs: (inputs[0].bfloat16(), *inputs[1:])))
            hooks.enter_context(block.register_forward_hook(lambda _, __, stream: stream.bfloat16()))
        # Autocast does this on a card. Without it, the CPU would also sum a LayerNorm's gradients in bf16.
        for norm in (module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)):
            hooks.enter_context(norm.register_forward_pre_hook(lambda _, inputs: inputs[0].float()))
        yield


def balancing_loss(model: torch.nn.Module, rows: torch.Tensor, autocast: bool = False) -> torch.Tensor:
    """That of `transformers` on each sequence alone, averaged."""
    with torch.autocast(rows.device.type, torch.bfloat16, enabled=autocast):
        layers = model(rows[:, :-1], use_cache=False, output_router_logits=True).router_logits
    sequences = zip(*(logits.float().chunk(len(rows)) for logits in layers), strict=True)
    experts, top_k = layers[0].size(1), model.config.num_experts_per_tok
    return torch.stack([load_balancing_loss_func(logits, experts, top_k) for logits in sequences]).mean()


def losses_of(model: torch.nn.Module, rows: torch.Tensor, autocast: bool) -> tuple[torch.Tensor, float, float | None]:
    """What is minimised, and its two parts: the cross-entropy and any balancing loss."""
    loss = loss_of(model, rows, autocast)
    if not has_experts(model):
        return loss, loss.item(), None
    balance = balancing_loss(model, rows, autocast)
    return loss + model.config.router_aux_loss_coef * balance, loss.item(), balance.item()


def without_loss(token: int) -> int:
    """Marks a token that is read but is no target, such as one of a prompt."""
    return ~token


def loss_of(model: torch.nn.Module, rows: torch.Tensor, autocast: bool = False) -> torch.Tensor:
    ids, targets = rows.where(rows >= 0, ~rows), rows.where(rows >= 0, NO_TARGET)
    with torch.autocast(rows.device.type, torch.bfloat16, enabled=autocast):
        logits = model(ids[:, :-1], use_cache=False).logits
    # PyTorch's fp32 cross-entropy over GPT-2's vocab alone moves the gradients by up to 2e-3 from their float64 values.
    logits = logits.float() if autocast else logits.double()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets[:, 1:].flatten(), ignore_index=NO_TARGET)


def gradients_of(model: torch.nn.Module, rows: torch.Tensor, autocast: bool = False) -> Tensors:
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = torch.autograd.grad(losses_of(model, rows.to(model.device), autocast)[0], parameters)
    return as_stored(model, dict(zip(names, gradients, strict=True)))


def norm_of(tensors: Iterable[torch.Tensor]) -> float:
    """In float64: PyTorch's fp32 norm of a large tensor can be off in the third digit."""
    norms = [torch.linalg.vector_norm(tensor, dtype=torch.float64) for tensor in tensors]
    return math.hypot(*torch.stack(norms).tolist())  # one wait for a card, not one a tensor


def relative_errors(actual: Tensors, expected: Tensors) -> dict[str, float]:
    return {name: norm_of([actual[name] - tensor]) / norm_of([tensor]) for name, tensor in expected.items()}


def train(model: torch.nn.Module, data: list[torch.Tensor], settings: Optimizer, autocast: bool = False) -> list[Step]:
    """Takes one step on each batch, updating `model` in place."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = make_optimizer(trained, settings)
    schedule = transformers.optimization.get_cosine_with_min_lr_schedule_with_warmup(
        optimizer, settings.warmup_steps, len(data), min_lr_rate=settings.final_lr_fraction
    )
    steps = []
    for rows in data:
        objective, loss, aux_loss = losses_of(model, rows.to(model.device), autocast)
        objective.backward()
        norm = norm_of(parameter.grad for parameter in trained)
        if settings.clip > 0:
            torch.nn.utils.clip_grads_with_norm_(trained, settings.clip, torch.tensor(norm))
        steps.append(Step(loss, norm, schedule.get_last_lr()[0], aux_loss))
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return steps
