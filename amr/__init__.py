"""MapReduce you can await. The names below are public; every module is private."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from amr.engine.counters import increment as increment
    from amr.errors import InputError as InputError
    from amr.errors import JobError as JobError
    from amr.flow.document import Document as Document
    from amr.flow.flow import Flow as Flow
    from amr.flow.job import Job as Job
    from amr.flow.job import Snapshot as Snapshot
    from amr.flow.runtime import Runtime as Runtime
    from amr.flow.runtime import run as run
    from amr.flow.start import files as files
    from amr.flow.start import items as items
    from amr.flow.start import map_reduce as map_reduce
    from amr.flow.start import urls as urls
    from amr.formats.words import words as words
    from amr.index.build import build_index as build_index
    from amr.index.search import Hit as Hit
    from amr.index.search import Index as Index
    from amr.report import Failure as Failure
    from amr.report import Report as Report
    from amr.streaming.job import run_streaming as run_streaming
else:
    # Imported on first use: a worker that only needs `increment` must not load asyncio.
    _HOMES = {
        "Document": "flow.document",
        "Failure": "report",
        "Flow": "flow.flow",
        "Hit": "index.search",
        "Index": "index.search",
        "InputError": "errors",
        "Job": "flow.job",
        "JobError": "errors",
        "Report": "report",
        "Runtime": "flow.runtime",
        "Snapshot": "flow.job",
        "build_index": "index.build",
        "files": "flow.start",
        "increment": "engine.counters",
        "items": "flow.start",
        "map_reduce": "flow.start",
        "run": "flow.runtime",
        "run_streaming": "streaming.job",
        "urls": "flow.start",
        "words": "formats.words",
    }
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'amr' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"amr.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
