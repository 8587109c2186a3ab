"""The query language: words, "phrases", OR and -word."""

import re
from collections.abc import Callable
from typing import NamedTuple

from amr.errors import InputError

Phrase = tuple[str, ...]

_TERM = re.compile(r'(-?)(?:["“”„]([^"“”]*)["“”]?|([^\s"“”]+))')
_MOST_TERMS = 1000


class Query(NamedTuple):
    """A parsed query."""

    required: list[list[Phrase]]
    """A document needs one phrase out of each list."""
    excluded: list[Phrase]


def parse(text: str, tokenize: Callable[[str], list[str]]) -> Query:
    """Parse a query. OR joins its two neighbours; a term such as `re-read` is a phrase."""
    groups: list[list[Phrase]] = []
    excluded: list[Phrase] = []
    previous, count = "", 0
    for minus, quoted, bare in _TERM.findall(text):
        if bare == "AND" and not minus:
            continue
        if bare == "NOT" or re.fullmatch(r"\w+\*", bare):
            raise InputError(
                f"{bare} cannot be searched for: write -word for NOT, and words in full"
            )
        if bare.startswith("("):
            raise InputError("parentheses do not group: OR joins just the two terms beside it")
        kind = "minus" if minus else "or" if bare == "OR" else "term"
        if (kind == "or" and previous != "term") or (kind == "minus" and previous == "or"):
            raise _misplaced_or()
        if kind != "or":
            phrase = tuple(tokenize(quoted or bare))
            if (count := count + 1 + len(phrase)) > 2 * _MOST_TERMS:
                raise InputError(f"a query may have at most {_MOST_TERMS:,} words")
            if kind == "minus":
                excluded.append(phrase)
            elif previous == "or":
                groups[-1].append(phrase)
            else:
                groups.append([phrase])
        previous = kind
    if previous == "or":
        raise _misplaced_or()
    if not groups:
        raise InputError("a query needs a word to look for")
    required = [phrases for group in groups if (phrases := list(filter(None, group)))]
    return Query(required, list(filter(None, excluded)))


def _misplaced_or() -> InputError:
    return InputError('OR needs a word or phrase on each side; to find the word, write "or"')
