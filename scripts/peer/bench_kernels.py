#!/usr/bin/env python3
"""Sets snug's kernels beside their peers: attention beside cuDNN and PyTorch, the norms and the kernels of NF4 and
the compact state beside a plain copy, the vocab loss beside torch.compile, the fused matmuls beside cuBLASLt, and the
delta rule beside the one that `transformers` runs, which is that of flash-linear-attention where it is installed.

tests/benchmarks/kernel_times.cpp times snug and cuDNN. PyTorch then gets the same shapes, in bf16 on a card.
"""

import argparse
import itertools
import json
import shlex
import subprocess
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn import functional
from transformers.models.qwen3_5 import modeling_qwen3_5

from job import positive

Line = dict[str, Any]
CUDNN_PEERS = ("cuDNN deterministic", "cuDNN default")
BOUND_BY_MEMORY = ("dequantize", "round_gradient", "square_sum", "compact", "cached_attention", "nf4_matvec")
OWN_FAMILIES = ("sm80", "sm90", "cpu")


def shown(value: float | None, form: str) -> str:
    return "not measured" if value is None else format(value, form)


def over(value: float | None, other: float | None) -> float | None:
    return None if value is None or other is None else value / other


def spread(values: Iterable[float | None], form: str) -> str:
    """The worst comes first. One that is missing might be the worst."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return f"{min(known):{form}} to {max(known):{form}}" if known and known == listed else "not measured"


def fastest(lines: Iterable[Line]) -> float | None:
    return min((line["seconds"] for line in lines if line["seconds"]), default=None)


class Torch:
    def __init__(self, cuda: bool) -> None:
        self.cuda = cuda

    def noise(self, *shape: int, spread: float = 1) -> torch.Tensor:
        device, dtype = ("cuda", torch.bfloat16) if self.cuda else ("cpu", torch.float32)
        return (spread * torch.randn(shape, device=device, dtype=dtype)).requires_grad_()

    def seconds(self, work: Callable[[], object]) -> float:
        """The best of four repeats, as snug's side takes it."""

        def lap(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                work()
            if self.cuda:
                torch.cuda.synchronize()
            return (time.perf_counter() - start) / calls

        lap(2)
        return min(lap(10 if self.cuda else 1) for _ in range(4))

    def attention(self, line: Line) -> tuple[float, float]:
        """Forward, and backward."""
        shape = [line[key] for key in ("sequences", "length", "heads", "head_size")]
        *inputs, d_out = (self.noise(*shape).transpose(1, 2) for _ in range(4))

        def forward() -> torch.Tensor:
            return functional.scaled_dot_product_attention(*inputs, is_causal=True)

        out = forward()
        return self.seconds(forward), self.seconds(lambda: torch.autograd.grad(out, inputs, d_out, retain_graph=True))

    def delta_rule(self, shape: list[int]) -> float:
        """Forward and backward together."""
        *tokens, key_heads, value_heads, size = shape
        inputs = [self.noise(*tokens, heads, size) for heads in (key_heads, key_heads, value_heads)]
        inputs += [self.noise(*tokens, value_heads) for _ in range(2)]

        def both() -> object:
            q, k, v, a, b = inputs
            q, k = (x.repeat_interleave(value_heads // key_heads, dim=2) for x in (q, k))
            gates = {"g": -functional.softplus(a.float()), "beta": b.sigmoid()}
            out, _ = modeling_qwen3_5.torch_chunk_gated_delta_rule(q, k, v, **gates, use_qk_l2norm_in_kernel=True)
            return torch.autograd.grad(out, inputs, v)

        return self.seconds(both)

    def vocab(self, line: Line) -> tuple[float, int | None]:
        """Seconds, and the bytes beyond its inputs and gradients."""
        inputs = [self.noise(line["rows"], line["width"]), self.noise(line["vocab"], line["width"], spread=0.02)]
        targets = torch.randint(line["vocab"], (line["rows"],), device=inputs[0].device)

        def loss(hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            return functional.cross_entropy(functional.linear(hidden, weight).float(), targets)

        compiled = torch.compile(loss, fullgraph=True, dynamic=False)
        seconds = self.seconds(lambda: torch.autograd.grad(compiled(*inputs), inputs))
        if not self.cuda:
            return seconds, None
        torch.cuda.reset_peak_memory_stats()
        gradients = torch.autograd.grad(compiled(*inputs), inputs)
        beyond = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()  # which holds the gradients
        del gradients
        return seconds, beyond


def report_attention(lines: list[Line], peer: Torch) -> list[str]:
    print(f"\n{'attention, causal':44}{'forward, TFLOP/s':>18}{'backward':>14}{'both, ms':>14}")
    ratios: dict[str, list[float | None]] = {}
    for (head_size, length), group in itertools.groupby(lines, lambda line: (line["head_size"], line["length"])):
        own = list(group)
        forward, backward = ([line for line in own if line["op"] == op] for op in ("attention", "attention_backward"))
        times = {
            name: [fastest(line for line in side if line["variant"] == name) for side in (forward, backward)]
            for name in dict.fromkeys(line["variant"] for line in own)
        }
        # The tuner chooses each direction by itself.
        times["snug's own best"] = [
            fastest(line for line in side if line["variant"].startswith(OWN_FAMILIES)) for side in (forward, backward)
        ]
        times["PyTorch"] = list(peer.attention(own[0]))
        both = {name: there + back if there and back else None for name, (there, back) in times.items()}
        for name, (there, back) in times.items():
            rates = over(forward[0]["flops"] / 1e12, there), over(backward[0]["flops"] / 1e12, back)
            title = f"head {head_size}, {length} tokens: {name}"
            print(f"{title:44}{shown(rates[0], '.3g'):>18}{shown(rates[1], '.3g'):>14}", end="")
            print(f"{shown(over(both[name], 1e-3), '.3f'):>14}")
        for name in (*CUDNN_PEERS, "PyTorch"):
            ratios.setdefault(name, []).append(over(both.get(name), both["snug's own best"]))
    return [f"attention against {name}: {spread(values, '.2f')}" for name, values in ratios.items()]


def report_other_attention(lines: list[Line]) -> list[str]:
    """Only the scores within a window count as work, so the rates compare with those of plain attention."""
    print(f"\n{'attention with windows, soft caps or heads of 256':88}{'TFLOP/s':>14}{'ms':>14}")
    for line in lines:
        title = f"{line['shape']}: {'backward' if line['op'].endswith('backward') else 'forward'}, {line['variant']}"
        rate, milliseconds = over(line["flops"] / 1e12, line["seconds"]), over(line["seconds"], 1e-3)
        print(f"{title:88}{shown(rate, '.3g'):>14}{shown(milliseconds, '.3f'):>14}")
    return []


def report_delta_net(lines: list[Line], peer: Torch, copy_rate: float | None) -> list[str]:
    print(f"\n{'Gated DeltaNet: sequences, tokens, key and value heads, size':64}{'ms':>14}{'of a copy':>14}")
    ratios = []
    for shape, group in itertools.groupby(lines, lambda line: line["shape"]):
        seconds = {}
        for line in group:
            seconds[line["part"]] = line["seconds"]
            cells = shown(over(line["seconds"], 1e-3), ".3f"), over(over(line["bytes"], line["seconds"]), copy_rate)
            print(f"{f'{shape}: ' + line['part']:64}{cells[0]:>14}{shown(cells[1], '.0%'):>14}")
        theirs, there, back = peer.delta_rule(shape), seconds.get("delta_rule"), seconds.get("delta_rule_backward")
        print(f"{f'{shape}: both ways in transformers':64}{1e3 * theirs:14.3f}")
        ratios.append(over(theirs, there + back if there and back else None))
    return [f"the delta rule against transformers: {spread(ratios, '.2f')}"]


def report_norms(lines: list[Line], copy_rate: float | None) -> list[str]:
    print(f"\n{'norms, with the residual':44}{'GB/s':>18}{'of a copy':>14}")
    shares = []
    for line in lines:
        rate = over(line["bytes"], line["seconds"])
        shares.append(over(rate, copy_rate))
        title = f"{line['kind']}{line['op'].removeprefix('norm').replace('_', ' ')}, {line['rows']} x {line['width']}"
        print(f"{title:44}{shown(over(rate, 1e9), ',.0f'):>18}{shown(shares[-1], '.0%'):>14}")
    return [f"norms against a copy: {spread(shares, '.2f')}"]


def report_fewer_bits(lines: list[Line], copy_rate: float | None) -> list[str]:
    print(f"\n{'NF4, the compact state and decoding':44}{'GB/s':>18}{'of a copy':>14}")
    shares = {}
    for line in lines:
        rate = over(line["bytes"], line["seconds"])
        share = shares[line["op"]] = over(rate, copy_rate)
        title = f"{line['op']}, {line['elements']:,}"
        print(f"{title:44}{shown(over(rate, 1e9), ',.0f'):>18}{shown(share, '.0%'):>14}")
    return [f"{op} against a copy: {shown(share, '.2f')}" for op, share in shares.items()]


def report_vocab(lines: list[Line], peer: Torch) -> list[str]:
    seconds, memory = peer.vocab(lines[0])
    title = "vocab loss, {rows} x {width} x {vocab}".format_map(lines[0])
    print(f"\n{title:44}{'ms':>18}{'MiB':>14}")
    for line in [*lines, {"variant": "torch.compile", "seconds": seconds, "memory": memory}]:
        cells = shown(over(line["seconds"], 1e-3), ".3f"), shown(over(line["memory"], 2**20), ",.1f")
        print(f"{line['variant']:44}{cells[0]:>18}{cells[1]:>14}")
    best = min(lines, key=lambda line: line["seconds"] or float("inf"))
    return [
        f"vocab speed against torch.compile: {shown(over(seconds, best['seconds']), '.2f')}",
        f"vocab memory against torch.compile: {shown(over(best['memory'], memory), '.3f')}",
    ]


def report_masked_vocab(lines: list[Line]) -> list[str]:
    print(f"\n{'vocab loss, with a target in half the rows':44}{'ms':>18}")
    for line in lines:
        print(f"{line['variant']:44}{shown(over(line['seconds'], 1e-3), '.3f'):>18}")
    library, skipping = (fastest(line for line in lines if line["variant"] == name) for name in ("library", "sm80/1"))
    return [f"skipping rows against cuBLASLt: {shown(over(library, skipping), '.2f')}"]


def report_fused_matmuls(lines: list[Line]) -> list[str]:
    print(f"\n{'fused matmuls':60}{'ms':>14}{'TFLOP/s':>14}")
    ratios: dict[str, list[float | None]] = {}
    for (op, shape), group in itertools.groupby(lines, lambda line: (line["op"], line["shape"])):
        variants = list(group)
        for line in variants:
            cells = shown(over(line["seconds"], 1e-3), ".3f"), shown(over(line["flops"] / 1e12, line["seconds"]), ".3g")
            print(f"{f'{op} {shape}: ' + line['variant']:60}{cells[0]:>14}{cells[1]:>14}")
        library = fastest(line for line in variants if line["variant"] == "library")
        own = fastest(line for line in variants if line["variant"].startswith(OWN_FAMILIES))
        ratios.setdefault("SwiGLU" if "swiglu" in op else "LoRA", []).append(over(library, own))
    return [f"{name} matmuls against cuBLASLt: {spread(values, '.2f')}" for name, values in ratios.items()]


def lines_of(command: list[str], seconds: int) -> tuple[list[Line], str]:
    """What the program printed, and why it stopped short if it did: one kernel's crash must not cost all times."""
    try:
        ended = subprocess.run(command, stdout=subprocess.PIPE, timeout=seconds, check=False)
        output, fault = ended.stdout, f"ended with status {ended.returncode}" if ended.returncode else ""
    except subprocess.TimeoutExpired as expired:
        output, fault = expired.stdout or b"", f"did not end in {seconds} s"
    except OSError as error:
        raise SystemExit(f"cannot run {command[0]}: {error.strerror}. Build it, or name another: see --help.") from None
    lines = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]
    if not lines:
        raise SystemExit(f"{shlex.join(command)} {fault or 'printed nothing'}")
    return lines, fault


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/tests/kernel_times", help="default: %(default)s")
    parser.add_argument("--launcher", default="", help="a command to run it under, such as scripts/gpusim.sh")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="default: %(default)s")
    parser.add_argument("--tiny", action="store_true", help="sizes that only show that it runs")
    parser.add_argument("--time-limit", type=positive, default=3600, metavar="SECONDS", help="of the program")
    options = parser.parse_args()

    command = [*shlex.split(options.launcher), options.program, options.device, *(["tiny"] if options.tiny else [])]
    (machine, *lines), fault = lines_of(command, options.time_limit)
    copy_rate = machine["copy_bytes_per_s"]
    on_card = options.device == "cuda" and copy_rate is not None  # the simulator gives no times
    if on_card and not torch.cuda.is_available():
        parser.error("this PyTorch cannot use the card. Run this with one that can.")
    peer = Torch(on_card)
    print(
        f"{machine['device']} ({machine['details']}); PyTorch {torch.__version__} on the {'card' if on_card else 'CPU'}"
    )
    for line in lines:
        if "error" in line:
            print(f"{line['op']} as {line.get('variant', 'it is')} failed: {line['error']}")

    reports: dict[tuple[str, ...], Callable[[list[Line]], list[str]]] = {
        ("norm",): lambda own: report_norms(own, copy_rate),
        BOUND_BY_MEMORY: lambda own: report_fewer_bits(own, copy_rate),
        ("vocab",): lambda own: report_vocab(own, peer),
        ("masked_vocab",): report_masked_vocab,
        ("attention",): lambda own: report_attention(own, peer),
        ("other_attention",): report_other_attention,
        ("delta_net",): lambda own: report_delta_net(own, peer, copy_rate),
        ("matmul", "adapter"): report_fused_matmuls,
    }
    for prefixes, report in reports.items():
        own = [line for line in lines if line["op"].startswith(prefixes)]
        if own and fault and own[-1] is lines[-1]:
            print(f"\n{prefixes[0]} gets no ratio, as its worst shape may be missing", *map(json.dumps, own), sep="\n")
        elif own:
            print(*report(own), sep="\n")
    if fault:
        raise SystemExit(f"{options.program} {fault}")
    if any("error" in line for line in lines):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
