"""Usage: cuobjdump -sass OBJECT | python3 wgmma_operands.py

Follows every path through Hopper machine code. A wgmma (HGMMA) runs on until a WARPGROUP.DEPBAR retires it. Until then
nothing may write its A registers, and only the next wgmma of its chain may touch its sums. Prints the first breach,
or why the code cannot be checked, and exits with 1 in both cases.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

INSTRUCTION = re.compile(r"/\*([0-9a-f]+)\*/\s+(@\S+\s+)?([\w.]+)([^;]*);")
REGISTER = re.compile(r"\bR(\d+)")
PREDICATE = re.compile(r"!?U?P[0-9T]")
WGMMA = re.compile(r"HGMMA\.64x(\d+)x\d+\.F(16|32)\b")
# These name a register first, and only read it.
READERS = re.compile(r"\w*SETP2?|R2P|FCHK|BAR|WARPSYNC|NANOSLEEP|RET")
# Jumps to computed addresses, other kinds of wgmma, and operands that are wider than four registers.
UNKNOWN = re.compile(r"BRX|JM[PX]|CALL\.ABS|RET\.ABS|[A-Z]GMMA|DMMA")
# A wait cannot leave more groups running, so older ones count as one.
MOST_GROUPS = 8


class RejectedError(Exception):
    """The code must not run."""


@dataclass(frozen=True)
class Instruction:
    address: int
    is_guarded: bool
    name: str
    operands: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} at {self.address:#x}"

    @property
    def kind(self) -> str:
        return self.name.split(".")[0]

    def last_number(self) -> int:
        """A branch's target, or how many groups of wgmmas a wait leaves running."""
        return int(self.operands[-1], 16)

    def registers(self) -> set[int]:
        """The first of each operand. A wider operand is aligned, so it lies in the same four registers."""
        return {int(number) for operand in self.operands for number in REGISTER.findall(operand)}

    def written(self) -> set[int]:
        first = next((operand for operand in self.operands if not PREDICATE.fullmatch(operand)), "")
        found = REGISTER.match(first)
        return {int(found[1])} if found and not READERS.fullmatch(self.kind) else set()


@dataclass(frozen=True)
class Wgmma:
    sums: range
    a: range  # empty if A is in shared memory


# Groups of running wgmmas, the oldest first. The last is still open.
Running = tuple[frozenset[Wgmma], ...]


def kernels_in(listing: str) -> Iterator[tuple[str, list[Instruction]]]:
    """Each kernel's symbol and code."""
    for function in listing.split("Function : ")[1:]:
        yield (
            function.split()[0],
            [
                Instruction(int(address, 16), bool(guard), name, tuple(operands.replace(",", " ").split()))
                for address, guard, name, operands in INSTRUCTION.findall(function)
            ],
        )


def wgmma_of(instruction: Instruction) -> Wgmma | None:
    shape = WGMMA.match(instruction.name)
    if shape is None or ".SP" in instruction.name:
        if UNKNOWN.match(instruction.name):
            raise RejectedError(f"{instruction} cannot be checked")
        return None

    def registers(operand: str, count: int) -> range:
        found = REGISTER.match(operand)
        if found and (int(found[1]) % 4 or count % 4):
            raise RejectedError(f"{instruction} cannot be checked: its registers are not whole fours")
        return range(int(found[1]), int(found[1]) + count) if found else range(0)

    wgmma = Wgmma(
        registers(instruction.operands[0], int(shape[1]) * int(shape[2]) // 64), registers(instruction.operands[1], 4)
    )
    if instruction.registers() - {*wgmma.sums[:1], *wgmma.a[:1]}:
        raise RejectedError(f"{instruction} cannot be checked: it adds to other sums than it writes")
    return wgmma


def check_operands(instruction: Instruction, wgmma: Wgmma | None, running: Running) -> None:
    touched, written = instruction.registers(), instruction.written()
    if wgmma:
        touched, written = {*wgmma.sums, *wgmma.a}, set(wgmma.sums)
    for other in frozenset[Wgmma]().union(*running):
        if clash := written.intersection(other.a):
            raise RejectedError(f"{instruction} writes R{min(clash)}, which a running wgmma reads")
        is_chained = wgmma is not None and wgmma.sums == other.sums
        if clash := (touched - written if is_chained else touched).intersection(other.sums):
            raise RejectedError(f"{instruction} touches R{min(clash)}, which a running wgmma writes")


def running_after(instruction: Instruction, wgmma: Wgmma | None, running: Running) -> Running:
    *closed, last = running
    if wgmma:
        last |= {wgmma}
        if "gsb0" in instruction.operands:  # the last of its group
            closed, last = [*closed, last], frozenset()
        if len(closed) > MOST_GROUPS:
            closed[:2] = [closed[0] | closed[1]]
    elif instruction.name == "WARPGROUP.DEPBAR.LE" and instruction.operands[0] == "gsb0":
        closed = closed[max(0, len(closed) - instruction.last_number()) :]
    return (*closed, last)


def successors(code: list[Instruction]) -> list[list[int]]:
    """For each instruction, the places of those that can follow it. A return may go back behind any call."""
    place_of = {instruction.address: place for place, instruction in enumerate(code)}
    behind_calls = [place + 1 for place, instruction in enumerate(code) if instruction.kind == "CALL"]
    result = []
    for place, instruction in enumerate(code):
        places = list(behind_calls) if instruction.kind == "RET" else []
        if instruction.kind in {"BRA", "CALL"} or instruction.name.startswith("WARPSYNC.COLLECTIVE"):
            places.append(place_of[instruction.last_number()])
        always_leaves = instruction.kind == "RET" or (
            len(instruction.operands) == {"EXIT": 0, "BRA": 1, "CALL": 1}.get(instruction.kind)
        )
        if (instruction.is_guarded or not always_leaves) and place + 1 < len(code):
            places.append(place + 1)
        result.append(places)
    return result


def check_kernel(code: list[Instruction]) -> None:
    wgmmas = [wgmma_of(instruction) for instruction in code]
    following = successors(code)
    start: tuple[int, Running] = (0, (frozenset(),))
    seen, unvisited = {start}, [start]
    while unvisited:
        place, running = unvisited.pop()
        instruction = code[place]
        check_operands(instruction, wgmmas[place], running)
        outcomes = {running_after(instruction, wgmmas[place], running)}
        if instruction.is_guarded:
            outcomes.add(running)
        fresh = {(later, outcome) for later in following[place] for outcome in outcomes} - seen
        seen |= fresh
        unvisited += fresh


def check_listing(listing: str) -> None:
    kernels = [code for _, code in kernels_in(listing) if any("GMMA" in instruction.name for instruction in code)]
    if not kernels:
        raise RejectedError("its listing shows no wgmma")
    for code in kernels:
        check_kernel(code)


def main() -> None:
    try:
        check_listing(sys.stdin.read())
    except RejectedError as error:
        print(error)
        sys.exit(1)


if __name__ == "__main__":
    main()
