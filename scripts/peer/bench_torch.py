"""PyTorch's side of bench.py and scaling.py: bench_torch.py MODE SETTINGS_JSON [RANK RANKS STORE_FILE].

The mode is eager, compiled or by-block.
It warms up and prints one line. Then it reads step counts, one a line, and answers each with a line of JSON.
"""

import contextlib
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from bench_models import describe_adapters, make_loss, make_model
from job import Optimizer
from torch_optimizers import make_optimizer

CUDA_VOCAB_MULTIPLE = 128
WARMUP_STEPS = 2


class Loss(torch.nn.Module):  # type: ignore[misc]  # torch is not type-checked
    """DistributedDataParallel needs a module to call."""

    def __init__(self, settings: dict[str, Any], vocab: int, mode: str) -> None:
        super().__init__()
        self.model = make_model(settings, vocab)
        self.loss_of = make_loss(self.model, mode)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.loss_of(rows[:, :-1].contiguous(), rows[:, 1:].contiguous())


def join_ranks(rank: int, ranks: int, store: str, cuda: bool) -> None:
    if cuda:
        torch.cuda.set_device(rank)
    torch.distributed.init_process_group("nccl" if cuda else "gloo", f"file://{store}", rank=rank, world_size=ranks)


def make_step(settings: dict[str, Any], mode: str) -> Callable[[], None]:
    device, batch_size, seq_len = settings["device"], settings["batch_size"], settings["seq_len"]
    vocab = settings["vocab"] + (-settings["vocab"] % CUDA_VOCAB_MULTIPLE if device == "cuda" else 0)
    with torch.device(device):
        loss_of: torch.nn.Module = Loss(settings, vocab, mode)
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()  # frozen weights were made in fp32
    parameters = [parameter for parameter in loss_of.parameters() if parameter.requires_grad]
    optimizer = make_optimizer(parameters, Optimizer(name=settings["optimizer"]), fused=True)
    without_sum: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    if torch.distributed.is_initialized():
        loss_of = DistributedDataParallel(loss_of, gradient_as_bucket_view=True)
        without_sum = loss_of.no_sync

    def add_gradients(rows: torch.Tensor) -> None:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = loss_of(rows)
        (loss / (batch_size * seq_len)).backward()

    def step() -> None:
        batch = torch.randint(settings["vocab"], (batch_size, seq_len + 1), device=device)
        *others, last = batch.split(settings["micro_batch"])
        with without_sum():
            for rows in others:
                add_gradients(rows)
        add_gradients(last)
        if settings["clip"] > 0:
            torch.nn.utils.clip_grad_norm_(parameters, settings["clip"], foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return step


def mean_seconds(step: Callable[[], None], steps: int, cuda: bool) -> float:
    """Waits for the GPU only at both ends, so that the host is free to run ahead."""

    def time_after(count: int) -> float:
        for _ in range(count):
            step()
        if cuda:
            torch.cuda.synchronize()
        return time.perf_counter()

    start = time_after(1)  # refills the caches that snug's turn emptied
    return (time_after(steps) - start) / steps


def main() -> None:
    # NCCL and gloo log to the standard output, which must hold only the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    settings = json.loads(sys.argv[2])
    if unmatched := settings.keys() & {"experts", "lora_targets", "sam_fraction"}:
        names = ", ".join(sorted(unmatched))
        sys.exit(f"PyTorch's side trains or adapts all of a dense model in one pass, and the job has {names}")
    cuda = settings["device"] == "cuda"
    if not cuda:
        torch.set_num_threads(settings["threads"])
    if group := sys.argv[3:]:
        join_ranks(int(group[0]), int(group[1]), group[2], cuda)
    step = make_step(settings, sys.argv[1])
    for _ in range(WARMUP_STEPS):
        step()
    version = torch.__version__ + (f", {describe_adapters()}," if "lora_rank" in settings else "")
    print(json.dumps({"version": version}), file=replies, flush=True)

    for line in sys.stdin:
        tokens_per_s = settings["batch_size"] * settings["seq_len"] / mean_seconds(step, int(line), cuda)
        peak = torch.cuda.max_memory_allocated() if cuda else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        torch.cuda.empty_cache()  # snug's turn is next, on the same card
        print(json.dumps({"tokens_per_s": tokens_per_s, "peak_bytes": peak}), file=replies, flush=True)


if __name__ == "__main__":
    main()
