#!/usr/bin/env python3
"""Fine-tunes a published model on chat rows, in full and with LoRA, in snug and in PyTorch, and checks snug's export.

Exits 1 unless the losses follow PyTorch's, the named CUDA kernels ran, and in `transformers` final/ and best/ have the
loss that snug logged and keep 95% of its gain. Only a hub id that is not in the cache needs the network.
"""

import argparse
import dataclasses
import json
import math
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors import safe_open

import reference
from chats import Chat, chats_of, write_chats
from job import Job, Optimizer, add_snug_options, positive, run, snug_command
from parity import BF16_LOSS, FP32_GRADIENT, FP32_LOSS, Checks, error_of, fetch_model, load_exported, print_steps
from reference import Step

# A fixed wording is learned in a few steps, so even a short run gains far more than bf16's rounding moves its loss.
WORDING = 'Aye, and the next line runs: "{}" So says the page.'
MOST_GAIN_LOST = 0.05
# With more sequences than this, snug does not keep them in the order of their rows.
MOST_SEQUENCES = 128
TUNED_OPS = ["attention", "attention_backward", "vocab_statistics"]
HOPPER_KERNELS = ["attention_forward_sm90", "attention_backward_main_sm90"]
# On chat rows the vocab kernel that skips tokens without loss may win, on any card.
SKIPPING_VOCAB = ("vocab_statistics", "sm80/1")


@dataclasses.dataclass(frozen=True)
class Limits:
    """Relative errors. The gain is what the validation loss fell by."""

    loss: float
    grad_norm: float
    gain: float


LIMITS = {"cpu": Limits(FP32_LOSS, FP32_GRADIENT, 1e-2), "cuda": Limits(BF16_LOSS, 0.1, 0.1)}


@dataclasses.dataclass(frozen=True)
class Row:
    chat: Chat
    ids: torch.Tensor  # as reference.loss_of takes them


@dataclasses.dataclass(frozen=True)
class Curve:
    steps: list[Step]
    val_losses: list[float]  # the first is from before the first step

    @property
    def gain(self) -> float:
        return self.val_losses[0] - self.val_losses[-1]


@dataclasses.dataclass(frozen=True)
class Measured:
    """The validation loss of a folder in `transformers`. Arithmetic in bf16 adds noise that is not the weights'."""

    as_stored: float
    in_fp32: float


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file; each chat answers one of its lines with the next")
    add_snug_options(parser)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--device", choices=list(LIMITS), default="cpu", help="snug's (default: %(default)s)")
    parser.add_argument("--kernels", choices=["sm90", "sm80"], default="sm90", help="on a card (default: %(default)s)")
    for name, default in {"steps": 8, "batch-size": 2, "seq-len": 128, "val-sequences": 8, "lora-rank": 16}.items():
        parser.add_argument(f"--{name}", type=positive, default=default, help="default: %(default)s")
    each = "one run for each (default: %(default)s)"
    parser.add_argument("--full-lr", type=float, nargs="*", default=[1e-5], help=each)
    parser.add_argument("--lora-lr", type=float, nargs="*", default=[2e-5, 2e-4], help=each)
    parser.add_argument("--offload", choices=["none", "optimizer", "all"], nargs="+", default=["none"], help=each)
    return parser


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if options.steps * options.batch_size > MOST_SEQUENCES:
        parser.error(f"--steps times --batch-size must be at most {MOST_SEQUENCES}")
    if not options.full_lr + options.lora_lr:
        parser.error("give a rate to --full-lr or to --lora-lr")
    return options


def encode(tokenizer: transformers.PreTrainedTokenizerBase, chat: Chat) -> Row:
    """The loss is on the reply, through the token that ends it."""
    prompt = tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True, return_dict=False)
    whole = tokenizer.apply_chat_template(chat, return_dict=False)
    reply = whole[len(prompt) : whole.index(tokenizer.eos_token_id, len(prompt)) + 1]
    return Row(chat, torch.tensor([*map(reference.without_loss, prompt), *reply]))


def pack(options: argparse.Namespace, model: Path, count: int) -> list[list[Row]]:
    """Fills sequences in turn. A row that fits an earlier one is left out, so that snug has no other way to pack."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    sequences: list[list[Row]] = [[]]
    for chat in chats_of(options.text, WORDING):
        row = encode(tokenizer, chat)
        fits = [sum(len(held.ids) for held in [*rows, row]) <= options.seq_len + 1 for rows in sequences]
        if any(fits[:-1]) or len(row.ids) > options.seq_len + 1:
            continue
        if fits[-1]:
            sequences[-1].append(row)
        elif len(sequences) == count:
            return sequences
        else:
            sequences.append([row])
    sys.exit(f"{options.text} has too few lines to fill {count} sequences of {options.seq_len} tokens")


def padded(sequences: list[list[Row]]) -> torch.Tensor:
    """PyTorch takes each row by itself, so a row of snug's that sees its neighbour shows."""
    rows = [row.ids for sequence in sequences for row in sequence]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=reference.without_loss(0))


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def stored_dtypes(folder: Path) -> set[str]:
    dtypes = set()
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            dtypes |= {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118 (it is no dict)
    return dtypes


class Comparison:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work
        self.checks, self.limits = Checks(), LIMITS[options.device]
        self.on_card = options.device == "cuda"
        self.peer_device = "cuda" if self.on_card and torch.cuda.is_available() else "cpu"
        self.model = fetch_model(options.model)

        size, trained = options.batch_size, options.steps * options.batch_size
        sequences = pack(options, self.model, trained + options.val_sequences)
        for name, part in {"train": sequences[:trained], "val": sequences[trained:]}.items():
            write_chats([row.chat for sequence in part for row in sequence], work / f"{name}.jsonl")
        self.batches = [padded(sequences[first : first + size]) for first in range(0, trained, size)]
        self.held_out = padded(sequences[trained:]).to(self.peer_device)
        self.start = self.measure(transformers.AutoModelForCausalLM.from_pretrained(self.model, dtype="auto"))

    def val_loss(self, model: torch.nn.Module, autocast: bool = False) -> float:
        with torch.no_grad():
            return float(reference.loss_of(model.to(self.peer_device), self.held_out, autocast).item())

    def measure(self, stored: torch.nn.Module) -> Measured:
        as_stored = self.val_loss(stored)
        return Measured(as_stored, self.val_loss(stored.float()))

    def train_snug(self, output: Path, optimizer: Optimizer, settings: list[str]) -> Curve:
        options, config = self.options, self.work / "run.toml"
        job = Job(self.model, self.work / "train.jsonl", options.steps, options.batch_size, options.seq_len, optimizer)
        job.write_config(config)
        run(snug_command(options, "train", str(config), settings=[f"output.dir={output}", *settings]))
        lines = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
        val_losses = [line[key] for line in lines for key in ("initial_val_loss", "val_loss") if key in line]
        return Curve([Step(line["loss"], line["grad_norm"], line["lr"]) for line in lines], val_losses)

    def starting_adapters(self, lora: list[str]) -> Path:
        """A is random, so PyTorch takes snug's, from a run that learns nothing."""
        output = self.work / "start"
        if not output.exists():
            self.train_snug(output, Optimizer(lr=0), [*lora, "train.device=cpu", "train.steps=1", "train.batch_size=1"])
        return output / "final" / "adapter"

    def train_pytorch(self, optimizer: Optimizer, adapters: Path | None) -> Curve:
        model = reference.load_model(self.model)
        if adapters:
            model = peft.PeftModel.from_pretrained(model, adapters, is_trainable=True)
        # A card trains in full on weights that are rounded to bf16, as autocast does. Adapters are held to fp32, since
        # under autocast peft adds their result to a rounded one, which loses much of a small change.
        autocast = self.on_card and not adapters
        before = self.val_loss(model, autocast)
        steps = reference.train(model, self.batches, optimizer, autocast)
        return Curve(steps, [before, self.val_loss(model, autocast)])

    def check_curve(self, ours: Curve, theirs: Curve) -> None:
        pairs = list(zip(ours.steps, theirs.steps, strict=True))
        print_steps(pairs)
        self.checks.steps_at_most(pairs, self.limits.loss, self.limits.grad_norm)
        falls = [f"{curve.val_losses[0]:.4f} to {curve.val_losses[-1]:.4f}" for curve in (ours, theirs)]
        what = f"gain in validation loss, {falls[0]} against {falls[1]}"
        self.checks.at_most(what, error_of(ours.gain, theirs.gain), self.limits.gain)

    def check_kernels(self, output: Path, counts: Path) -> None:
        wanted = self.options.kernels
        ranking = read_json(output / f"step-{self.options.steps}" / "checkpoint.json")["state"]["kernels"]
        chosen = {op: variants[0] for op, variants in ranking.items() if op.split()[-1] in TUNED_OPS}
        self.checks.at_most("tuned ops without a choice", len(set(TUNED_OPS) - {op.split()[-1] for op in chosen}), 0)
        others = sum(
            not variant.startswith(wanted) and (op, variant) != SKIPPING_VOCAB for op, variant in chosen.items()
        )
        self.checks.at_most(f"the tuner chose {chosen}; ops that are not on {wanted}", others, 0)
        if not counts.exists():  # a real card
            return
        launches = {name: kernel["launches"] for name, kernel in read_json(counts)["kernels"].items()}
        vocab_kernel = "project_listed_rows" if SKIPPING_VOCAB in chosen.items() else "vocab_project_sm90"
        for kernel in [*HOPPER_KERNELS, vocab_kernel] if wanted == "sm90" else []:
            count = sum(count for name, count in launches.items() if kernel in name)
            what = f"the simulator launched {kernel} {count} times; steps without it"
            self.checks.at_most(what, max(self.options.steps - count, 0), 0)

    def check_export(self, folder: Path, start: float, logged: float) -> None:
        name, dtypes, at_most = f"{folder.name}/", stored_dtypes(folder), self.checks.at_most
        at_most(f"{name}, holds {dtypes}; not the starting model's types", dtypes != stored_dtypes(self.model), 0)
        loss = self.measure(load_exported(self.checks, folder))
        what = f"{name} as stored, loss {loss.as_stored:.4f} against {logged:.4f} in the log"
        at_most(what, error_of(loss.as_stored, logged), BF16_LOSS)

        gain = start - logged if logged < start else math.nan
        kept = (self.start.in_fp32 - loss.in_fp32) / gain
        noisy = (self.start.as_stored - loss.as_stored) / gain
        at_most(f"{name}, keeps {kept:.1%} of the logged gain ({noisy:.1%} as stored); lost", 1 - kept, MOST_GAIN_LOST)

        record = folder / "validation.json"
        stated = read_json(record)["val_loss"] if record.exists() else math.nan
        what = f"{name} in fp32, loss {loss.in_fp32:.4f} against {stated:.4f} in validation.json"
        at_most(what, error_of(loss.in_fp32, stated), self.limits.loss)

    def check_adapters(self, folder: Path, logged: float) -> None:
        loss = self.val_loss(peft.PeftModel.from_pretrained(reference.load_model(self.model), folder))
        what = f"final/adapter/ in peft, loss {loss:.4f} against {logged:.4f} in the log"
        self.checks.at_most(what, error_of(loss, logged), self.limits.loss)

    def compare(self, lr: float, lora_rank: int) -> None:
        optimizer = Optimizer(lr=lr)
        lora = [f"model.lora_rank={lora_rank}"] if lora_rank else []
        theirs = self.train_pytorch(optimizer, self.starting_adapters(lora) if lora else None)
        settings = [*lora, f"train.device={self.options.device}", f"data.val={self.work / 'val.jsonl'}"]
        if self.on_card:  # the libraries may well be faster, but they are not what is checked here
            settings += ["kernels.tune=true", "kernels.attention=fused", "kernels.vocab=fused"]
        for offload in self.options.offload:
            print(f"\n{f'LoRA of rank {lora_rank}' if lora else 'in full'}, lr {lr:g}, offload {offload}")
            with tempfile.TemporaryDirectory(dir=self.work) as name:
                output, counts = Path(name, "run"), Path(name, "counts.json")
                os.environ["GPUSIM_COUNTS"] = str(counts)
                ours = self.train_snug(output, optimizer, [*settings, f"memory.offload={offload}"])
                del os.environ["GPUSIM_COUNTS"]
                self.check_curve(ours, theirs)
                if self.on_card:
                    self.check_kernels(output, counts)
                self.check_export(output / "final", ours.val_losses[0], ours.val_losses[-1])
                self.check_export(output / "best", ours.val_losses[0], min(ours.val_losses))
                if lora:
                    self.check_adapters(output / "final" / "adapter", ours.val_losses[-1])


def count_misses(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="snug-chat-") as work:
        comparison = Comparison(options, Path(work))
        print(f"snug on {options.device} against PyTorch {torch.__version__} on {comparison.peer_device}")
        for lr in options.full_lr:
            comparison.compare(lr, 0)
        for lr in options.lora_lr:
            comparison.compare(lr, options.lora_rank)
    return comparison.checks.missed


if __name__ == "__main__":
    sys.exit(1 if count_misses(parse_options(make_parser())) else 0)
