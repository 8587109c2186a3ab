"""MapReduce you can await. The names below are public; every module is private."""

from importlib import import_module
from typing import TYPE_CHECKING

from amr._version import __version__ as __version__

if TYPE_CHECKING:
    from amr.common.throttle import Rate as Rate
    from amr.engine.loop.windows import Window as Window
    from amr.engine.task.counters import increment as increment
    from amr.errors import InputError as InputError
    from amr.errors import JobError as JobError
    from amr.errors import RetryAfter as RetryAfter
    from amr.flow.flow import Flow as Flow
    from amr.flow.flow import Runnable as Runnable
    from amr.flow.job import Job as Job
    from amr.flow.job import Rows as Rows
    from amr.flow.job import Snapshot as Snapshot
    from amr.flow.options import Options as Options
    from amr.flow.options import RunOptions as RunOptions
    from amr.flow.options import RuntimeOptions as RuntimeOptions
    from amr.flow.results import CounterResult as CounterResult
    from amr.flow.results import DictResult as DictResult
    from amr.flow.results import ListResult as ListResult
    from amr.flow.runtime import Runtime as Runtime
    from amr.flow.runtime import run as run
    from amr.flow.sources import crawl as crawl
    from amr.flow.sources import files as files
    from amr.flow.sources import items as items
    from amr.flow.sources import map_reduce as map_reduce
    from amr.flow.sources import urls as urls
    from amr.flow.statistics import Statistics as Statistics
    from amr.flow.step_options import StepOptions as StepOptions
    from amr.index.build import build_index as build_index
    from amr.index.search import Hit as Hit
    from amr.index.search import Index as Index
    from amr.readers.document import Document as Document
    from amr.report import Failure as Failure
    from amr.report import Report as Report
    from amr.report import StepReport as StepReport
    from amr.streaming.job import run_streaming as run_streaming
    from amr.text.stop_words import stopwords as stopwords
    from amr.text.words import WordOptions as WordOptions
    from amr.text.words import words as words
else:
    # Imported on first use: a worker that only needs `increment` must not load asyncio.
    _HOMES = {
        "CounterResult": "flow.results",
        "DictResult": "flow.results",
        "Document": "readers.document",
        "Failure": "report",
        "Flow": "flow.flow",
        "Hit": "index.search",
        "Index": "index.search",
        "InputError": "errors",
        "Job": "flow.job",
        "JobError": "errors",
        "ListResult": "flow.results",
        "Options": "flow.options",
        "Rate": "common.throttle",
        "Report": "report",
        "RetryAfter": "errors",
        "Rows": "flow.job",
        "RunOptions": "flow.options",
        "Runnable": "flow.flow",
        "Runtime": "flow.runtime",
        "RuntimeOptions": "flow.options",
        "Snapshot": "flow.job",
        "Statistics": "flow.statistics",
        "StepOptions": "flow.step_options",
        "StepReport": "report",
        "Window": "engine.loop.windows",
        "WordOptions": "text.words",
        "build_index": "index.build",
        "crawl": "flow.sources",
        "files": "flow.sources",
        "increment": "engine.task.counters",
        "items": "flow.sources",
        "map_reduce": "flow.sources",
        "run": "flow.runtime",
        "run_streaming": "streaming.job",
        "stopwords": "text.stop_words",
        "urls": "flow.sources",
        "words": "text.words",
    }
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'amr' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"amr.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
