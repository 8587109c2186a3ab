"""What steps log in a worker, on its way to the caller's handlers."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from amr.workers import pickling

Levels = dict[str, int]
Entry = dict[str, Any]


def levels() -> Levels:
    """The caller's loggers that have a level, so that a worker makes the same records."""
    loggers = list(logging.root.manager.loggerDict.items())
    found = {name: level for name, logger in loggers if (level := getattr(logger, "level", 0))}
    return found | {"": logging.root.level}


class _Collector(logging.Handler):
    """Keeps records as plain data."""

    def __init__(self, entries: list[Entry]) -> None:
        super().__init__()
        self._entries = entries

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = record.exc_info and logging.Formatter().formatException(record.exc_info)
            entry = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None}
        except Exception:
            self.handleError(record)
            return
        plain = {
            k: v if isinstance(v, str | int | float | None) else pickling.copy_or(v, repr)
            for k, v in entry.items()
        }
        self._entries.append(plain | {"exc_text": text or None})


@contextmanager
def collected(entries: list[Entry], wanted: Levels) -> Iterator[None]:
    """Gather what is logged in the block.

    In amr's own workers, other root handlers come from importing a module that sets logging up.
    The caller has the same ones, so here they are set aside.
    """
    root, collector = logging.root, _Collector(entries)
    loggers = {logging.getLogger(name): level for name, level in wanted.items()}
    before = {logger: logger.level for logger, level in loggers.items() if logger.level != level}
    for logger in before:
        logger.setLevel(loggers[logger])
    handlers = root.handlers
    root.handlers = [collector] if pickling.in_worker else [*handlers, collector]
    try:
        yield
    finally:
        root.handlers = handlers
        for logger, level in before.items() if not pickling.in_worker else ():
            logger.setLevel(level)


def replay(entries: list[Entry]) -> None:
    for entry in entries:
        record = logging.makeLogRecord(entry)
        if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
            logger.handle(record)
