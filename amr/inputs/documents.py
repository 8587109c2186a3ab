"""What every source of documents has in common."""

from __future__ import annotations

from dataclasses import dataclass, field

from amr.engine.loop.context import Context
from amr.engine.loop.feed import Feed
from amr.errors import JobError
from amr.inputs.iterables import Inputs
from amr.inputs.network import Network
from amr.readers.base import FIELDS, MATCHED, Load, Reader
from amr.readers.unread import Reading
from amr.report import Report, notes_of
from amr.storage.http import rules
from amr.storage.patterns import Patterns


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DocumentSource:
    """A source whose inputs are documents, which its `reader` turns into records."""

    inputs: Inputs
    encoding: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    patterns: Patterns = field(default_factory=Patterns)
    reader: Reader = field(default_factory=Load)
    """The first step, which says how a document may be divided."""
    yields_records = False

    @property
    def is_async(self) -> bool:
        return self.inputs.is_async

    def identity(self) -> list[object]:
        return [self.encoding, sorted(self.headers.items()), *self.reading.identity()]

    def check(self, report: Report) -> None:
        for selector in self.reading.selection.selectors:
            if selector not in notes_of(report, MATCHED):
                raise JobError(f"the selector {selector!r} matches on no page")
        fields = notes_of(report, FIELDS)
        if self.reading.field and fields and self.reading.field not in fields:
            from amr.formats.json_paths import not_found

            raise JobError(not_found([self.reading.field], sorted(fields)))

    async def run(self, feed: Feed) -> None:
        raise NotImplementedError

    def request(self, context: Context) -> rules.Request:
        timeout = context.policy.timeout or rules.TIMEOUT
        allow_private = network_of(context).allow_private
        return rules.Request(self.headers, self.reading.max_bytes, timeout, allow_private)


def network_of(context: Context) -> Network:
    assert isinstance(context.services, Network)
    return context.services
