"""What a site's robots.txt allows amr, by RFC 9309."""

from __future__ import annotations

from protego import Protego

_AGENT = "amr"
_READ = 512 * 1024  # the RFC asks for at least 500 KiB
LONGEST_DELAY = 60.0


class Robots:
    """The rules in a robots.txt. An empty one allows everything."""

    def __init__(self, data: bytes = b"") -> None:
        whole_lines = data if len(data) <= _READ else data[: data.rfind(b"\n", 0, _READ) + 1]
        self._rules = Protego.parse(whole_lines.decode("utf-8-sig", "replace"))
        self.sitemaps = list(self._rules.sitemaps)
        delay = self._rules.crawl_delay(_AGENT) or 0
        self.delay = min(delay, LONGEST_DELAY) if delay > 0 else 0
        """Seconds between requests."""

    def allows(self, url: str) -> bool:
        return self._rules.can_fetch(url, _AGENT)
