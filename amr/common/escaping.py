"""Percent-encoding, for the URLs that are fetched and those that pages link to."""

import re

_NEEDS_ESCAPING = re.compile(r"[^A-Za-z0-9._~!$&'()*+,;=:@/?%-]|%(?![0-9A-Fa-f]{2})")


def escaped(target: str) -> str:
    """A path and query as they are sent. Valid escapes stay, since a signature may cover them."""
    return _NEEDS_ESCAPING.sub(
        lambda match: "".join(f"%{b:02X}" for b in match[0].encode(errors="surrogateescape")),
        target,
    )
