"""`include` and `exclude`: globs on the path of a URL or a file."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from amr.common import checks


class Patterns(NamedTuple):
    """A glob matches a whole path, or a folder on it. Unless it starts with a slash, it may start
    at any folder. `*` matches slashes too, and a glob with `=` in it also sees the query."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @classmethod
    def of(cls, include: object, exclude: object) -> Patterns:
        patterns = cls(checks.strings("include", include), checks.strings("exclude", exclude))
        for glob in (*patterns.include, *patterns.exclude):
            if glob.lower().startswith(("http://", "https://")):
                raise ValueError(
                    f"a pattern matches the path alone, as '/blog/*' does, not {glob!r}"
                )
        return patterns

    def includes(self, path: str, query: str = "") -> bool:
        is_included = not self.include or _matches(self.include, path, query)
        return is_included and not self.excludes(path, query)

    def excludes(self, path: str, query: str = "") -> bool:
        return _matches(self.exclude, path, query)

    def below(self, named: str) -> Callable[[str], bool]:
        """`includes` for the files found by a folder or glob, whose paths start at that folder.

        A pattern may also spell the folder out, as it was named.
        """
        fixed = re.split(r"[*?[]", named)[0]
        root = (named if os.path.isdir(named) or fixed == named else os.path.dirname(fixed)).rstrip(
            "/"
        )

        def from_root(path: str) -> str:
            return path[len(root) :] if root and path.startswith(f"{root}/") else path

        inner = Patterns(*(tuple(map(from_root, globs)) for globs in self))
        return lambda location: inner.includes("/" + from_root(location).lstrip("/"))


def _matches(globs: tuple[str, ...], path: str, query: str = "") -> bool:
    return any(
        _compiled(glob).match(f"{path}?{query}" if query and "=" in glob else path)
        for glob in globs
    )


@functools.lru_cache(256)
def _compiled(glob: str) -> re.Pattern[str]:
    glob = glob.removeprefix("./")
    glob = glob if glob.startswith(("/", "*")) else f"*/{glob}"
    spellings = {glob, glob.replace("/**/", "/")}
    endings = ("*",) if glob.endswith("/") else ("", "/*")
    return re.compile("|".join(fnmatch.translate(g + end) for g in spellings for end in endings))
