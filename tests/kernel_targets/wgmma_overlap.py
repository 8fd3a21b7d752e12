"""Reads the built Hopper kernels' machine code, to see that ptxas has left their wgmmas running in the background.

ptxas may serialise a wgmma, or move its wait above the softmax. Results stay right, so no other test would notice.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from table import Column, Row, print_table
from toolchain import ROOT, MeasurementError, compile_commands, run, short_name

COLUMNS = (
    Column("wgmma", at_least=1),
    Column("serialised", at_most=0),
    Column("exponentials during a wgmma", ".0%", at_least=0.9),
)
WITH_SOFTMAX = {"attention_forward_sm90", "attention_backward_main_sm90", "attention_backward_main_256_sm90"}
INSTALLED_TOOLS = ROOT / ".deps/disassembler/nvidia/cu13/bin"
INSTRUCTION = re.compile(r"/\*(?P<address>[0-9a-f]+)\*/\s+(?:@\S+\s+)?(?P<name>[\w.]+)(?P<operands>[^;]*);")
WGMMA, WAIT, EXPONENTIAL = "HGMMA", "WARPGROUP.DEPBAR", "MUFU.EX2"


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    operands: str

    def is_a(self, kind: str) -> bool:
        return f"{self.name}.".startswith(f"{kind}.")

    def last_number(self) -> int:
        """A branch's target, or how many groups of wgmmas a wait leaves running."""
        return int(self.operands.split()[-1], 16)


Code = list[Instruction]


def count(code: Code, kind: str) -> int:
    return sum(instruction.is_a(kind) for instruction in code)


def disassemble(entry: dict[str, str]) -> Iterator[tuple[str, Code]]:
    command = shlex.split(entry["command"])
    listing = run(["cuobjdump", "-sass", command[command.index("-o") + 1]], Path(entry["directory"]))
    for function in listing.split("Function : ")[1:]:
        code = [Instruction(int(address, 16), *rest) for address, *rest in INSTRUCTION.findall(function)]
        yield short_name(run(["c++filt", function.split()[0]])), code


def serialised_wgmmas(code: Code) -> int:
    """Those that stand alone between two waits. The kernels always start several."""
    serialised = started = 0
    for instruction in code:
        started += instruction.is_a(WGMMA)
        if instruction.is_a(WAIT):
            serialised += started == 1
            started = 0
    return serialised


def main_loop(name: str, code: Code) -> Code:
    """The innermost loop with both wgmmas and exponentials."""
    # After the last exit come the retries of barriers, which jump back without being loops.
    end = max(instruction.address for instruction in code if instruction.is_a("EXIT"))
    branches = [instruction for instruction in code if instruction.is_a("BRA") and instruction.address < end]
    loops = [[one for one in code if branch.last_number() <= one.address <= branch.address] for branch in branches]
    loops = [loop for loop in loops if count(loop, WGMMA) and count(loop, EXPONENTIAL)]
    if not loops:
        raise MeasurementError(f"{name} has no loop with both {WGMMA} and {EXPONENTIAL}.")
    return min(loops, key=len)


def overlapped_share(loop: Code) -> float:
    overlapped = running = 0
    for instruction in loop:
        if instruction.is_a(WGMMA) and "gsb0" in instruction.operands:  # the last of a group
            running += 1
        elif instruction.is_a(WAIT):
            running = min(running, instruction.last_number())
        elif instruction.is_a(EXPONENTIAL) and running > 0:
            overlapped += 1
    return overlapped / count(loop, EXPONENTIAL)


def measure(name: str, code: Code) -> Row:
    share = overlapped_share(main_loop(name, code)) if name.split("<")[0] in WITH_SOFTMAX else None
    return name, (count(code, WGMMA), serialised_wgmmas(code), share)


def count_misses(build: Path) -> int:
    entries = compile_commands(build, "kernels/cuda/*_sm90.cu")
    toolkit = Path(shlex.split(entries[0]["command"])[0]).parent
    # cuobjdump looks for nvdisasm there too.
    os.environ["PATH"] = os.pathsep.join(map(str, (toolkit, INSTALLED_TOOLS, os.environ["PATH"])))
    if not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
        print("Machine code not checked: that takes cuobjdump and nvdisasm. Run scripts/install-deps.sh build.")
        return 0
    rows = sorted(measure(name, code) for entry in entries for name, code in disassemble(entry))
    if absent := WITH_SOFTMAX - {name.split("<")[0] for name, _ in rows}:
        raise MeasurementError(f"the build holds no machine code for {', '.join(sorted(absent))}.")
    return print_table("machine code", COLUMNS, rows)


def main() -> None:
    try:
        misses = count_misses(Path(sys.argv[1]))
    except MeasurementError as error:
        sys.exit(f"wgmma_overlap: {error}")
    if misses > 0:
        sys.exit(f"wgmma_overlap: {misses} of the limits missed.")


if __name__ == "__main__":
    main()
