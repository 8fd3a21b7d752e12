"""Chat rows, made from any text."""

import itertools
import json
import sys
from pathlib import Path

Chat = list[dict[str, str]]


def chats_of(text: Path, wording: str = "{}") -> list[Chat]:
    """Each answers a line of the text with the next, which takes the place of the braces in `wording`."""
    try:
        lines = [line for line in text.read_text(encoding="utf-8-sig").splitlines() if len(line.split()) > 3]
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read the text: {error}")
    return [
        [{"role": "user", "content": line}, {"role": "assistant", "content": wording.format(reply)}]
        for line, reply in itertools.pairwise(lines)
    ]


def write_chats(chats: list[Chat], path: Path) -> Path:
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    return path
