"""What the timing scripts share: rounds under a time limit, in which snug and PyTorch take turns."""

import argparse
import contextlib
import dataclasses
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from job import add_snug_options, positive, run, snug_command

RATES_HEADING = f"{'':32}{'median tokens/s':>16}{'slowest':>12}{'fastest':>12}"


def add_timing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a snug config of a model without experts")
    add_snug_options(parser)
    parser.add_argument("--rounds", type=positive, default=5, help="default: %(default)s")
    parser.add_argument("--steps", type=positive, default=5, help="timed steps in a round (default: %(default)s)")
    parser.add_argument(
        "--time-limit",
        type=positive,
        default=3600,
        metavar="SECONDS",
        help="stop then, compiling included, and report the rounds that finished (default: %(default)s)",
    )


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds

    def seconds_left(self) -> float:
        return max(0.0, float(self.end - time.monotonic()))


@dataclasses.dataclass
class Side:
    name: str
    rates: list[float] = dataclasses.field(default_factory=list)  # tokens/s of each round
    peak_bytes: int = 0

    def record(self, tokens_per_s: float, peak_bytes: int = 0) -> None:
        self.rates.append(tokens_per_s)
        self.peak_bytes = max(self.peak_bytes, peak_bytes)
        print(f"round {len(self.rates)}, {self.name}: {tokens_per_s:,.1f} tokens/s", file=sys.stderr)

    def row(self, rounds: int) -> str:
        rates = self.rates[:rounds]
        return f"{self.name:32}{statistics.median(rates):16,.1f}{min(rates):12,.1f}{max(rates):12,.1f}"

    def compared_with(self, other: "Side", rounds: int) -> str:
        """Round by round, so that a drift in the machine's speed cancels."""
        ratios = [self.rates[index] / other.rates[index] for index in range(rounds)]
        return f"{statistics.median(ratios):.2f}x {other.name} ({min(ratios):.2f} to {max(ratios):.2f} by round)"


def finished_rounds(sides: Sequence[Side]) -> int:
    rounds = min((len(side.rates) for side in sides), default=0)
    if rounds == 0:
        sys.exit("no round finished. Raise --time-limit, or lower --steps.")
    return rounds


def describe(result: dict[str, Any], rounds: int) -> str:
    settings = ", ".join(f"{key} {value}" for key, value in result["settings"].items())
    return f"{result['device']}\n{settings}\n{rounds} rounds of {result['steps']} steps\n"


def describe_estimate(result: dict[str, Any]) -> str:
    """How close the estimate in a result of `snug bench --json` came to the step that it measured."""
    if result["estimated_step_s"] is None:
        return "estimate: none, as snug has no rates for this device"
    ratio = 1000 * result["estimated_step_s"] / result["step_ms"]
    return f"estimate: {ratio:.2f}x the measured step, an error of {abs(ratio - 1):.1%}"


def bench_snug(
    options: argparse.Namespace, deadline: Deadline, settings: list[str], mpirun: Sequence[str] = ()
) -> dict[str, Any]:
    command = snug_command(options, "bench", options.config, "--json", "--steps", str(options.steps), settings=settings)
    return dict(json.loads(run([*mpirun, *command], deadline.seconds_left())))


class Peer:
    """PyTorch, warmed up, with a process for each rank. They stay alive between rounds, so that they compile once."""

    def __init__(self, processes: list[subprocess.Popen[str]], deadline: Deadline) -> None:
        self.processes = processes
        self.deadline = deadline
        self.version = self.replies()[0]["version"]

    def replies(self) -> list[Any]:
        waiting = {process.stdout: process for process in self.processes if process.stdout}
        replies = []
        while waiting:
            ready = select.select(list(waiting), [], [], self.deadline.seconds_left())[0]
            if not ready:
                raise subprocess.TimeoutExpired("PyTorch", 0)
            process = waiting.pop(ready[0])
            if not (line := ready[0].readline()):
                sys.exit(f"PyTorch ended with status {process.wait()}. If out of memory, lower train.micro_batch.")
            replies.append(json.loads(line))
        return replies

    def time(self, steps: int) -> tuple[float, int]:
        """Returns the tokens/s of all ranks together, at the pace of the slowest, and the peak bytes of one."""
        for process in self.processes:
            print(steps, file=process.stdin, flush=True)
        replies = self.replies()
        pace = min(reply["tokens_per_s"] for reply in replies)
        return len(replies) * pace, max(reply["peak_bytes"] for reply in replies)


@contextlib.contextmanager
def start_peer(mode: str, settings: dict[str, Any], deadline: Deadline, ranks: int = 1) -> Iterator[Peer]:
    """Each rank gets the whole batch of `settings`."""
    command = [sys.executable, str(Path(__file__).with_name("bench_torch.py")), mode, json.dumps(settings)]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    with contextlib.ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "store"
        processes = []
        for rank in range(ranks):
            group = [str(rank), str(ranks), str(store)] if ranks > 1 else []
            process = subprocess.Popen(
                command + group, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=loopback
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.terminate)
        yield Peer(processes, deadline)
