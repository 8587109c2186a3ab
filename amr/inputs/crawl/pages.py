"""A crawl's pages in a worker, where one parse gives both their links and their text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from amr.engine.task.parts import Part
from amr.engine.task.task import Task
from amr.errors import InputError, SkippedInputError
from amr.readers import pieces
from amr.readers.unread import Unread


@dataclass(slots=True, eq=False, repr=False)
class CrawledPage(Part):
    """A document that may be a page. Its number and links go to the task's findings."""

    document: Unread
    paragraphs: bool
    skip: str | None
    """Why it is not counted, if it is read only for its links."""

    def opened(self, task: Task) -> Iterable[Part]:
        number, document = int(self.start), self.document
        try:
            document = document.identified()
            if document.kind == "html":
                document = document._replace(parsed=document.parse(self.paragraphs, True))
            if self.skip:
                raise SkippedInputError(self.skip)
        except (InputError, OSError) as error:
            task.fail((number, None), error, ends_input=True)
            return [Part(self.start, self.end, 0)]
        finally:
            links = document.parsed.page.links if document.parsed else ()
            task.result.findings.append((number, list(dict.fromkeys(links))))
        return [pieces.whole(number, document)]
