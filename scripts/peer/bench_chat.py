#!/usr/bin/env python3
"""Times one epoch of LoRA on chat rows, on the CPU in fp32, in snug and in each fast setting of TRL's SFTTrainer.

TRL gets the ids and the loss mask that `snug data` prints. Each side first takes one untimed step that changes no
weight, in which it touches its memory and compiles. Exits 1 unless every side learns about as much as snug.
"""

import argparse
import ctypes
import dataclasses
import json
import math
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from chats import Chat, write_chats
from job import add_snug_options, positive, run, snug_command

NO_LOSS = -100
LR, BETAS, WEIGHT_DECAY, CLIP = 1e-3, (0.9, 0.95), 0.1, 1.0
HELD_OUT_ROWS = 4
# The sides draw other adapters and order the rows in other ways.
MOST_GAIN_DIFFERENCE = 0.25
MODES = {
    "padded": "batches of similar length",
    "padding-free": "a batch as one sequence",
    "packed": "packed",
    "compiled": "packed, and each block compiled",
    "patched": "as `compiled`, with a loss of this script's own that skips masked tokens; not a setting of TRL's",
}

Row = dict[str, list[int]]  # input_ids and labels


@dataclasses.dataclass(frozen=True)
class Result:
    seconds: float
    steps: int
    val_loss: float
    note: str = ""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file; each chat answers some of its lines with the next ones")
    add_snug_options(parser)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    for name, default in {"rows": 22, "batch-size": 2, "seq-len": 512, "lora-rank": 16, "threads": 2}.items():
        parser.add_argument(f"--{name}", type=positive, default=default, help="default: %(default)s")
    meanings = "; ".join(f"{mode}: {meaning}" for mode, meaning in MODES.items())
    parser.add_argument("--modes", choices=MODES, nargs="+", default=list(MODES), help=f"TRL's. {meanings}")
    return parser.parse_args()


def make_chats(text: Path, count: int) -> list[Chat]:
    """Of uneven lengths. The reply has three lines more, which makes up for the template's tokens in the prompt."""
    lines = [line for line in text.read_text(encoding="utf-8-sig").splitlines() if len(line.split()) > 3]
    dice = random.Random(0)
    chats = []
    for _ in range(count):
        size = dice.randint(1, 8)
        prompt, reply, lines = lines[:size], lines[size : 2 * size + 3], lines[2 * size + 3 :]
        if not lines:
            sys.exit(f"{text} is too short for {count} chats")
        turns = {"user": prompt, "assistant": reply}
        chats.append([{"role": role, "content": "\n".join(said)} for role, said in turns.items()])
    return chats


def write_config(options: argparse.Namespace, work: Path) -> Path:
    chats = make_chats(options.text, options.rows + HELD_OUT_ROWS)
    write_chats(chats[: options.rows], work / "train.jsonl")
    write_chats(chats[options.rows :], work / "val.jsonl")
    config = work / "run.toml"
    config.write_text(f"""
        model = {{ from = "{options.model}", lora_rank = {options.lora_rank}, lora_tokens = false }}
        data = {{ train = "train.jsonl", val = "val.jsonl", seq_len = {options.seq_len}, shuffle = false }}
        train = {{ batch_size = {options.batch_size}, device = "cpu", threads = {options.threads} }}
        output = {{ dir = "run" }}
        [optimizer]
        schedule = "constant"
        warmup_steps = 1
        lr = {LR}
        betas = {list(BETAS)}
        weight_decay = {WEIGHT_DECAY}
        clip = {CLIP}
        """)
    return config


def rows_of(options: argparse.Namespace, config: Path, file: str, count: int) -> list[Row]:
    """Each ends with its last target, as in snug's sequences."""
    arguments = ["data", str(config), "--json", "--rows", str(count), "--unset", "data.val"]
    printed = run(snug_command(options, *arguments, settings=[f"data.train={config.with_name(file)}"]))
    rows = []
    for row in json.loads(printed)["rows"]:
        end = len(row["loss"]) - row["loss"][::-1].index(1)
        labels = [token if has_loss else NO_LOSS for token, has_loss in zip(row["ids"], row["loss"], strict=True)]
        rows.append({"input_ids": row["ids"][:end], "labels": labels[:end]})
    return rows


def count_targets(rows: list[Row]) -> int:
    return sum(label != NO_LOSS for row in rows for label in row["labels"])


def train_snug(options: argparse.Namespace, config: Path) -> tuple[Result, float]:
    """Also returns the validation loss from before the first step."""
    sequences = json.loads(run(snug_command(options, "data", str(config), "--json", settings=[])))["train"]["sequences"]
    # The first step has a rate of 0, and its sequences come again at the end.
    run(snug_command(options, "train", str(config), settings=[f"train.epochs={1 + options.batch_size / sequences}"]))
    lines = [json.loads(line) for line in (config.parent / "run" / "metrics.jsonl").read_text().splitlines()]
    # A short last step is counted as if it were full, which can only make snug look slower.
    seconds = sum(options.batch_size * options.seq_len / line["tokens_per_s"] for line in lines[1:])
    return Result(seconds, len(lines) - 1, lines[-1]["val_loss"]), lines[0]["initial_val_loss"]


def loss_on_targets(model: Any, inputs: dict[str, Any], **_: object) -> torch.Tensor:
    inner = model.get_base_model()
    hidden = inner.model(inputs["input_ids"], position_ids=inputs.get("position_ids"), use_cache=False)[0]
    targets = inputs["labels"][:, 1:]
    has_loss = targets != NO_LOSS
    return torch.nn.functional.cross_entropy(inner.lm_head(hidden[:, :-1][has_loss]), targets[has_loss])


def validate(model: Any, rows: list[Row]) -> float:
    total = 0.0
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        for row in rows:
            inputs = {name: torch.tensor([values]) for name, values in row.items()}
            total += loss_on_targets(model, inputs).item() * count_targets([row])
    return total / count_targets(rows)


class StepTimer(transformers.TrainerCallback):  # type: ignore[misc]
    """Counts the steps alone, without the trainer's set-up, as snug's figure does."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def on_step_begin(self, *_: object, **__: object) -> None:
        self.seconds -= time.perf_counter()

    def on_step_end(self, *_: object, **__: object) -> None:
        self.seconds += time.perf_counter()


def trl_settings(options: argparse.Namespace, mode: str, steps: int) -> dict[str, Any]:
    """Each mode takes about as many steps as snug."""
    rows_a_step = math.ceil(options.rows / steps)
    if mode == "padded":
        return {"per_device_train_batch_size": rows_a_step, "train_sampling_strategy": "group_by_length"}
    if mode == "padding-free":
        return {"per_device_train_batch_size": rows_a_step, "padding_free": True, "max_length": None}
    packed = {"per_device_train_batch_size": options.batch_size, "packing": True, "max_length": options.seq_len}
    return packed if mode == "packed" else packed | {"pad_to_multiple_of": options.seq_len}  # one shape to compile


def train_trl(options: argparse.Namespace, mode: str, rows: list[Row], held_out: list[Row], steps: int) -> Result:
    with tempfile.TemporaryDirectory() as output:
        settings = trl.SFTConfig(
            output,
            num_train_epochs=1,
            learning_rate=LR,
            lr_scheduler_type="constant",
            adam_beta1=BETAS[0],
            adam_beta2=BETAS[1],
            weight_decay=WEIGHT_DECAY,
            max_grad_norm=CLIP,
            optim="adamw_torch_fused",
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **trl_settings(options, mode, steps),
        )
        trainer = trl.SFTTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32),
            settings,
            train_dataset=datasets.Dataset.from_list(rows),
            peft_config=peft.LoraConfig(
                task_type="CAUSAL_LM", r=options.lora_rank, lora_alpha=options.lora_rank, target_modules="all-linear"
            ),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        if mode == "patched":
            trainer.compute_loss = loss_on_targets
        note = warm_up(trainer, compiles=mode in ("compiled", "patched"))
        timer = StepTimer()
        trainer.add_callback(timer)
        trainer.train()
    return Result(timer.seconds, trainer.state.global_step, validate(trainer.model, held_out), note)


def warm_up(trainer: Any, compiles: bool) -> str:
    """The blocks share their compiled code, so one at a time compiles far sooner than the whole model."""
    start = time.perf_counter()
    for block in trainer.model.get_base_model().model.layers if compiles else []:
        block.compile()
    trainer.model.train()
    batches = list(trainer.get_train_dataloader())
    # A shape that is new to compiled code would be compiled inside a timed step.
    for batch in {batch["input_ids"].shape: batch for batch in batches}.values() if compiles else batches[:1]:
        trainer.compute_loss(trainer.model, batch).backward()
    trainer.model.zero_grad()
    return f"after {time.perf_counter() - start:.0f} s of warm-up"


def keep_freed_memory() -> None:
    """By default glibc hands large tensors back to the system, and PyTorch pays their page faults in every step."""
    trim_threshold, most_mappings = -1, -4  # from malloc.h
    libc = ctypes.CDLL(None)
    libc.mallopt(most_mappings, 0)
    libc.mallopt(trim_threshold, -1)


def main() -> int:
    options = parse_options()
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="snug-chat-") as name:
        config = write_config(options, Path(name))
        rows = rows_of(options, config, "train.jsonl", options.rows)
        held_out = rows_of(options, config, "val.jsonl", HELD_OUT_ROWS)
        ours, before = train_snug(options, config)

    tokens = sum(len(row["labels"]) for row in rows)
    print(f"{len(rows)} rows, {tokens:,} tokens, {count_targets(rows) / tokens:.0%} with loss")
    print(f"TRL {trl.__version__}, PyTorch {torch.__version__}; the validation loss starts at {before:.3f}\n")
    print(f"{'':20}{'steps':>6}{'seconds':>9}{'/ snug':>8}{'val loss':>10}")

    def show(side: str, result: Result) -> None:
        figures = f"{result.steps:6}{result.seconds:9.1f}{result.seconds / ours.seconds:8.2f}{result.val_loss:10.3f}"
        print(f"{side:20}{figures}  {result.note}".rstrip(), flush=True)

    show("snug", ours)
    learns_alike = True
    for mode in options.modes:
        theirs = train_trl(options, mode, rows, held_out, ours.steps)
        show(f"TRL, {mode}", theirs)
        learns_alike &= abs(theirs.val_loss - ours.val_loss) <= MOST_GAIN_DIFFERENCE * (before - ours.val_loss)
    if not learns_alike:
        print("The sides did not learn alike, so their times cannot be compared.", file=sys.stderr)
    return 0 if learns_alike else 1


if __name__ == "__main__":
    sys.exit(main())
