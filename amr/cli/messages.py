"""Text for people. What came from an input can never act on the terminal."""

import sys

from amr.common.terminal import inert


def say(text: str) -> None:
    print(inert(text, keep="\n\t"), file=sys.stderr)


def complain(text: str) -> None:
    say(f"amr: {text}")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
