"""The query language: words, "phrases", prefix*, OR and -word."""

import re
from collections.abc import Callable
from typing import NamedTuple

from amr.errors import InputError

_TERM = re.compile(r'(-(?!-))?(?:["“”„]([^"“”]*)["“”]?|([^\s"“”]+))')
_PREFIX = re.compile(r"[^*]*\w\*")
_MOST_TERMS = 1000

is_one_word = re.compile(r"\w+").fullmatch


class Term(NamedTuple):
    """A word, or words in a row."""

    words: tuple[str, ...]
    is_prefix: bool = False
    """Whether the last word may go on."""


class Query(NamedTuple):
    """A parsed query."""

    required: list[list[Term]]
    """A document needs one term out of each list."""
    excluded: list[Term]


def parse(text: str, term_for: Callable[[str, bool], Term]) -> Query:
    """Parse a query. OR joins its two neighbours; a term such as `re-read` is a phrase."""
    groups: list[list[Term]] = []
    excluded: list[Term] = []
    previous, count = "", 0
    for minus, quoted, bare in _TERM.findall(text):
        if bare == "AND" and not minus:
            continue
        if bare == "NOT":
            raise InputError(
                'NOT is no operator: write -word to leave documents out, or quote "NOT"'
            )
        if bare in ("|", "||"):
            raise InputError(f"{bare} is no operator: write OR")
        if bare.startswith("("):
            raise InputError("parentheses do not group: OR joins just the two terms beside it")
        kind = "minus" if minus else "or" if bare == "OR" else "term"
        if (kind == "or" and previous != "term") or (kind == "minus" and previous == "or"):
            raise _misplaced_or()
        if kind != "or":
            is_prefix = bool(_PREFIX.fullmatch(words := quoted or bare))
            term = term_for(words[:-1] if is_prefix else words, is_prefix)
            if (count := count + 1 + len(term.words)) > 2 * _MOST_TERMS:
                raise InputError(f"a query may have at most {_MOST_TERMS:,} words")
            if kind == "minus":
                excluded.append(term)
            elif previous == "or":
                groups[-1].append(term)
            else:
                groups.append([term])
        previous = kind
    if previous == "or":
        raise _misplaced_or()
    if not groups:
        raise InputError("a query needs a word to look for")
    required = [terms for group in groups if (terms := [term for term in group if term.words])]
    return Query(required, [term for term in excluded if term.words])


def _misplaced_or() -> InputError:
    return InputError('OR needs a word or phrase on each side; to find the word, write "or"')
