"""Search hits as a list for a person to read."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import click

from amr.common.terminal import inert
from amr.formats.output import Encoder
from amr.index.search import Hit


class HitList(Encoder):
    """Each hit's title, location and score, and its snippet with the matches highlighted."""

    def __init__(self, on_terminal: bool) -> None:
        super().__init__()
        self._on_terminal = on_terminal

    def encode(self, records: Sequence[Any]) -> bytes:
        text = "\n".join(map(_entry, records))
        return (text if self._on_terminal else click.unstyle(text)).encode(errors="replace")


def _entry(hit: Hit) -> str:
    bounds = pairwise([0, *chain.from_iterable(hit.highlights), len(hit.snippet)])
    pieces = [inert(hit.snippet[start:stop]) for start, stop in bounds]
    pieces[1::2] = [click.style(piece, fg="yellow", bold=True) for piece in pieces[1::2]]
    score = click.style(f"{hit.score:.4g}", dim=True)
    lines = (
        hit.title and click.style(inert(hit.title), bold=True),
        f"{click.style(inert(hit.document), fg='cyan')}  {score}",
        "".join(pieces),
    )
    return "".join(f"{line}\n" for line in lines if line)
