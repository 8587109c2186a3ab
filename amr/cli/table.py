"""A command's rows as a table for a terminal."""

from __future__ import annotations

import io
from collections.abc import Sequence

from amr.common.terminal import inert
from amr.formats.output import Chart


class Table(Chart):
    """A table whose first column of numbers is drawn as bars."""

    def __init__(self, columns: Sequence[str], on_terminal: bool, has_bars: bool) -> None:
        super().__init__(columns)
        self._on_terminal, self._has_bars = on_terminal, has_bars

    def end(self) -> bytes:
        from rich.bar import Bar
        from rich.console import Console
        from rich.table import Table as Grid
        from rich.text import Text

        caption = f"{self.caption}\n" * bool(self.caption)
        if not self.rows or not self.columns:
            return caption.encode()
        text = io.StringIO()
        width = Console().width if self._on_terminal else 100
        console = Console(file=text, force_terminal=self._on_terminal, width=width)
        table = Grid(box=None, pad_edge=False, header_style="bold")
        keys = sum(isinstance(cell, str) for cell in self.rows[0])
        for name in self.columns[:keys]:
            table.add_column(
                Text(inert(name)), overflow="fold", max_width=max(8, (width - 28) // keys - 2)
            )
        for name in self.columns[keys:]:
            table.add_column(Text(inert(name)), justify="right", no_wrap=True)
        table.add_column(max_width=40)
        largest = float(max(row[keys] for row in self.rows))
        for row in self.rows:
            cells = [Text(inert(key)) if key else Text("(none)", "dim") for key in row[:keys]]
            has_bar = self._has_bars and row[keys] > 0
            bar = Bar(largest, 0, float(row[keys]), color="cyan") if has_bar else ""
            table.add_row(*cells, *(f"{value:,}" for value in row[keys:]), bar)
        console.print(table)
        if caption:
            console.print(Text(f"\n{self.caption}", "dim"))
        return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines()).encode()
