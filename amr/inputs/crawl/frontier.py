"""Which page a crawl reads next, and which pages count: decisions that no timing can change.

Pages are taken breadth first. Whatever order their answers come in, they are judged, and their
links are followed, in the order that they were taken.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import unquote

from amr.storage.http.rules import origin_of
from amr.storage.patterns import Patterns

_URLS_PER_PAGE, _SPARE_URLS = 10, 10_000  # dead links and duplicates cannot be endless either
_LONGEST_LOOP = 100


@dataclass(slots=True, eq=False, repr=False)
class Visit:
    """One URL of a crawl."""

    url: str
    depth: int
    parent: Visit | None = None
    """The page that first linked to it."""
    is_start: bool = False
    final_url: str = ""
    """After redirects, if it was fetched."""
    digest: bytes = b""
    links: Sequence[str] | None = None
    """None until they are known."""

    def ancestors(self) -> Iterator[Visit]:
        visit = self
        while visit.parent:
            yield (visit := visit.parent)


class Frontier:
    """The URLs that a crawl has found. `is_allowed` asks the site's robots.txt."""

    def __init__(
        self,
        depth: int | None,
        max_pages: int,
        patterns: Patterns,
        is_allowed: Callable[[str], bool],
    ) -> None:
        self._depth, self._max_pages, self._patterns = depth, max_pages, patterns
        self._is_allowed = is_allowed
        self._room = max_pages
        self._folders: dict[str | None, tuple[str, ...]] = {}
        self._seen: set[str] = set()
        self._has_forgotten = False
        self._waiting: deque[Visit] = deque()
        self._taken: deque[Visit] = deque()
        """The visits whose links have not been followed yet."""
        self._first_with: dict[tuple[str | bytes, bool], str] = {}
        self.barred: deque[str] = deque()

    @property
    def can_take(self) -> bool:
        return bool(self._waiting and self._room)

    @property
    def is_spent(self) -> bool:
        """Whether all has been read that will be."""
        return not (self.can_take or self._taken or self.barred)

    @property
    def has_enough(self) -> bool:
        """Whether it knows of more URLs than it may read pages."""
        return len(self._seen) > self._max_pages

    def start_at(self, url: str) -> None:
        if url not in self._seen:
            self._seen.add(url)
            self._waiting.append(Visit(url, 0, is_start=True))

    def open_folder(self, start: Visit) -> None:
        """From now on, follow links within this start's folder."""
        asked, path = (url.partition("?")[0] for url in (start.url, start.final_url))
        # Some servers answer /docs/ with a redirect to /docs.
        folder = f"{path}/" if f"{_path(path)}/" == _path(asked) else _folder(path)
        origin = origin_of(folder)
        self._folders[origin] = (*self._folders.get(origin, ()), folder)

    def is_within(self, url: str) -> bool:
        return url.startswith(self._folders.get(origin_of(url), ()))

    def may_redirect(self, url: str, target: str) -> bool:
        """Only a sitemap's page can be outside every folder, and it may move within its site."""
        is_listed = not self.is_within(url) and origin_of(url) == origin_of(target)
        is_folder = self.is_within(f"{target}/")
        return (is_listed or is_folder or self.is_within(target)) and not self.is_excluded(target)

    def is_excluded(self, url: str) -> bool:
        return bool(self._patterns.exclude) and self._patterns.excludes(*_path_and_query(url))

    def is_counted(self, url: str) -> bool:
        return not any(self._patterns) or self._patterns.includes(*_path_and_query(url))

    def add(self, urls: Iterable[str], depth: int, parent: Visit | None = None) -> None:
        if self._depth is not None and depth > self._depth:
            return
        for url in urls:
            if url in self._seen or self.is_excluded(url):
                continue
            if len(self._seen) >= _URLS_PER_PAGE * self._max_pages + _SPARE_URLS:
                self._has_forgotten = True
                return
            self._seen.add(url)
            if self._is_allowed(url):
                self._waiting.append(Visit(url, depth, parent))
            else:
                self.barred.append(url)

    def take(self) -> Visit:
        self._room -= 1
        self._taken.append(visit := self._waiting.popleft())
        return visit

    def pass_over(self) -> None:
        """A URL gave no page of its own, so it does not count towards `max_pages`."""
        self._room += 1

    def original_of(self, visit: Visit, is_counted: bool) -> str | None:
        """The earlier page that this one repeats, if any. Ask in the order of taking.

        A page that is filtered out does not stand in for one that is counted.
        """
        keys = (visit.final_url, is_counted), (visit.digest, is_counted)
        original = self._first_with.get(keys[0]) or self._first_with.get(keys[1])
        for key in keys:
            self._first_with.setdefault(key, original or visit.final_url)
        return original

    def may_lead_elsewhere(self, duplicate: Visit, original: str) -> bool:
        """The same bytes in another folder link to other pages. Reached from themselves, as
        through a link to a parent folder, they would do so for ever."""
        folder, other = (_folder(url) for url in (duplicate.final_url, original))
        ancestors = islice(duplicate.ancestors(), _LONGEST_LOOP)
        return folder != other and all(visit.digest != duplicate.digest for visit in ancestors)

    def follow_links(self) -> None:
        """Add the links of the pages that are next in order, as far as they are known."""
        taken, seen = self._taken, self._seen
        while taken and (links := taken[0].links) is not None:
            visit = taken.popleft()
            seen.add(visit.final_url)
            new = (link for link in links if link not in seen and self.is_within(link))
            self.add(new, visit.depth + 1, visit)
            visit.links = ()

    def unread(self) -> list[Any]:
        """The URLs that have not been taken. A last `...` stands for more."""
        return [visit.url for visit in self._waiting] + [...] * self._has_forgotten


def _folder(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[0] + "/"


def _path(url: str) -> str:
    return url[len(origin_of(url) or "") :]


def _path_and_query(url: str) -> tuple[str, str]:
    path, _, query = _path(url).partition("?")
    return unquote(path), unquote(query)
