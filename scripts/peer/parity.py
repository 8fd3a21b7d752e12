#!/usr/bin/env python3
"""Trains a model in snug and in PyTorch, from the same weights on the same tokens, and compares them.

Exits 1 if they differ by more than the device's rounding explains. Only a hub id needs the network.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import torch
import transformers
from safetensors.torch import load_file

import reference
from job import BYTE_VOCAB, Job, Optimizer, Sizes, add_snug_options, positive, run, snug_command
from reference import Step, Tensors

# Relative errors. In fp32 every step must match.
FP32_LOSS, FP32_GRADIENT = 1e-4, 1e-3
# Two bf16 runs drift apart step by step, so their losses are compared as means over each tenth of the run.
BF16_LOSS, CURVE_PARTS = 2e-2, 10
BF16_ROUNDING = 2**-8
MOST_PRINTED_STEPS = 30
FAMILIES = ["gpt2", "llama", "qwen2", "qwen3", "qwen3_moe", "mixtral", "mistral"]


class Checks:
    def __init__(self) -> None:
        self.missed = 0

    def at_most(self, what: str, value: float, limit: float) -> None:
        passed = value <= limit
        self.missed += not passed
        print(f"{'ok  ' if passed else 'MISS'} {what}: {value:.3g} (limit {limit:g})")

    def worst_at_most(self, what: str, values: dict[str, float], limit: float) -> None:
        worst = max(values, key=lambda name: (not values[name] <= limit, values[name]))  # NaN counts as a miss
        self.at_most(f"{what}, worst at {worst}", values[worst], limit)

    def steps_at_most(self, pairs: list[tuple[Step, Step]], loss_limit: float, norm_limit: float) -> None:
        steps = {f"step {number}": pair for number, pair in enumerate(pairs, 1)}
        losses = {name: error_of(ours.loss, theirs.loss) for name, (ours, theirs) in steps.items()}
        norms = {name: error_of(ours.grad_norm, theirs.grad_norm) for name, (ours, theirs) in steps.items()}
        self.worst_at_most("loss", losses, loss_limit)
        self.worst_at_most("gradient norm", norms, norm_limit)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="+", help="UTF-8 files; repeated if they are too short for the steps")
    add_snug_options(parser)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="snug's (default: %(default)s)")
    parser.add_argument(
        "--model", help="a folder or a hub id; without it, random weights of the family and sizes below"
    )
    parser.add_argument("--family", choices=FAMILIES, default="gpt2", help="default: %(default)s")
    defaults = {
        "layers": 2,
        "width": 128,
        "heads": 2,
        "vocab": BYTE_VOCAB,
        "steps": 10,
        "batch-size": 2,
        "seq-len": 128,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=positive, default=default, help="default: %(default)s")
    parser.add_argument("--lr", type=float, default=Optimizer.lr, help="default: %(default)s")
    parser.add_argument("--warmup-steps", type=int, default=0)
    options = parser.parse_args()
    if options.width % options.heads != 0 or options.vocab < BYTE_VOCAB:
        parser.error(f"--heads must divide --width, and --vocab must hold the {BYTE_VOCAB} byte ids")
    return options


def fetch_model(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    try:
        wanted = ["config.json", "generation_config.json", "model*.safetensors*", "tokenizer*.json", "*.jinja"]
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        sys.exit(f"--model {name} is no folder, and the hub did not deliver it: {error}")


def model_folder(options: argparse.Namespace, work: Path) -> Path:
    if options.model is not None:
        return fetch_model(options.model)
    sizes = Sizes(options.layers, options.width, options.heads, options.vocab, context=options.seq_len)
    reference.random_model(sizes, options.family).save_pretrained(work / "model")
    return work / "model"


def tokenize(files: list[Path], model: Path) -> list[int]:
    """With the model's tokenizer, or as bytes if it has none."""
    try:
        texts = [file.read_text(encoding="utf-8-sig") for file in files]
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read the text: {error}")
    if not (model / "tokenizer.json").exists():
        return [token for text in texts for token in (*text.encode(), BYTE_VOCAB - 1)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return [token for text in texts for token in (*tokenizer.encode(text), tokenizer.eos_token_id)]


def make_job(options: argparse.Namespace, work: Path) -> Job:
    optimizer = Optimizer(lr=options.lr, warmup_steps=options.warmup_steps, final_lr_fraction=0.1)
    model = model_folder(options, work)
    job = Job(model, work / "tokens.bin", options.steps, options.batch_size, options.seq_len, optimizer)
    ids = tokenize(options.text, model)
    reference.write_tokens(job.tokens, ids * (job.steps * job.batch_size * job.seq_len // len(ids) + 1))
    return job


def train_snug(options: argparse.Namespace, job: Job, output: Path) -> list[Step]:
    config = output.with_suffix(".toml")
    job.write_config(config)
    settings = [f"train.device={options.device}", f"output.dir={output}", "output.dtype=fp32", "debug.gradients=true"]
    run(snug_command(options, "train", str(config), settings=settings))
    lines = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    return [Step(line["loss"], line["grad_norm"], line["lr"]) for line in lines]


def error_of(actual: float, expected: float) -> float:
    return abs(actual - expected) / abs(expected)


def print_steps(pairs: list[tuple[Step, Step]]) -> None:
    print(f"{'step':>5} {'snug loss':>12} {'PyTorch':>12} {'error':>8} {'snug norm':>12} {'PyTorch':>12} {'error':>8}")
    for number, (ours, theirs) in enumerate(pairs, 1):
        if number in (1, len(pairs)) or number % -(-len(pairs) // MOST_PRINTED_STEPS) == 0:
            columns = [(ours.loss, theirs.loss), (ours.grad_norm, theirs.grad_norm)]
            print(f"{number:5}", *(f"{a:12.6f} {b:12.6f} {error_of(a, b):8.1e}" for a, b in columns))


def check_mean_losses(checks: Checks, pairs: list[tuple[Step, Step]]) -> None:
    size = -(-len(pairs) // CURVE_PARTS)
    parts = {f"the {size} from step {start + 1}": pairs[start : start + size] for start in range(0, len(pairs), size)}
    curve = {name: error_of(sum(a.loss for a, _ in part), sum(b.loss for _, b in part)) for name, part in parts.items()}
    checks.worst_at_most("mean loss", curve, BF16_LOSS)


def check_gradients(checks: Checks, model: torch.nn.Module, rows: torch.Tensor, ours: Tensors, bf16: bool) -> None:
    """Invariant 1 of docs/architecture.md."""
    exact = reference.gradients_of(model, rows)
    errors = reference.relative_errors(ours, exact)
    if not bf16:
        checks.worst_at_most("first gradients", errors, FP32_GRADIENT)
        return

    plain = reference.relative_errors(reference.gradients_of(model, rows, autocast=True), exact)
    with reference.bf16_residual_stream(model):
        peer = reference.relative_errors(reference.gradients_of(model, rows, autocast=True), exact)

    def over(these: dict[str, float], those: dict[str, float]) -> dict[str, float]:
        return {name: error / max(those[name], BF16_ROUNDING) for name, error in these.items()}

    print(f"{'errors of the first gradients':38} {'median':>8} {'largest':>8}  most over max(plain autocast's, 2^-8)")
    for name, found in {"snug": errors, "autocast with a bf16 residual stream": peer, "plain autocast": plain}.items():
        median, most = statistics.median(found.values()), max(over(found, plain).values())
        print(f"{name:38} {median:8.2e} {max(found.values()):8.2e}  {most:.2f}")
    ratio = statistics.median(errors.values()) / statistics.median(peer.values())
    checks.at_most("first gradients, median error over that with a bf16 stream", ratio, 2)
    checks.worst_at_most("first gradients, error over max(that with a bf16 stream, 2^-8)", over(errors, peer), 4)


def load_exported(checks: Checks, folder: Path, dtype: torch.dtype | str = "auto") -> torch.nn.Module:
    """By default in the type that it is stored in."""
    model, report = reference.auto_class(folder).from_pretrained(folder, dtype=dtype, output_loading_info=True)
    faults = [f"{kind} {fault}" for kind, found in report.items() for fault in found]
    checks.at_most(", ".join([f"{folder.name}/, missing or unexpected keys", *faults]), len(faults), 0)
    return model


def check_final(checks: Checks, folder: Path, trained: torch.nn.Module, data: list[torch.Tensor], limit: float) -> None:
    final = load_exported(checks, folder)
    with torch.no_grad():
        ours, theirs = (
            statistics.fmean(reference.loss_of(model, rows.to(trained.device)).item() for rows in data)
            for model in (final.to(trained.device), trained)
        )
    checks.at_most(f"final/, loss {ours:.6f} against {theirs:.6f} of PyTorch's weights", error_of(ours, theirs), limit)


def compare(options: argparse.Namespace, work: Path) -> int:
    job = make_job(options, work)
    output = work / "run"
    snug_steps = train_snug(options, job, output)

    bf16 = options.device == "cuda"
    on_gpu = bf16 and torch.cuda.is_available()
    model = reference.load_model(job.model).to("cuda" if on_gpu else "cpu")
    data = reference.batches(job)
    peer = f"PyTorch {torch.__version__} on {'cuda, bf16 autocast' if on_gpu else 'cpu, fp32'}"
    print(f"snug on {options.device} against {peer}: {job.steps} steps of {job.batch_size} x {job.seq_len} tokens")
    checks = Checks()
    check_gradients(checks, model, data[0], load_file(output / "gradients.safetensors"), bf16)
    pairs = list(zip(snug_steps, reference.train(model, data, job.optimizer, autocast=on_gpu), strict=True))
    print_steps(pairs)
    if bf16:
        check_mean_losses(checks, pairs)
    else:
        checks.steps_at_most(pairs, FP32_LOSS, FP32_GRADIENT)
    check_final(
        checks, output / "final", model, data[-1 - job.steps // CURVE_PARTS :], BF16_LOSS if bf16 else FP32_LOSS
    )
    return 1 if checks.missed else 0


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="snug-parity-") as work:
        return compare(options, Path(work))


if __name__ == "__main__":
    sys.exit(main())
