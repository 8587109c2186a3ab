"""How a crawl follows a fetch."""

from collections.abc import Sequence

from amr.common.throttle import Charge


class Watcher:
    """Sees one fetch as it goes, and may end it by raising `InputError`. This one never does."""

    async def before(self, url: str, guarded: bool) -> Sequence[Charge]:
        """Called before each hop, which if `guarded` may reach only a public address.

        It returns the rates that the request must keep to.
        """
        return ()

    def answered(self, content_type: str, is_public: bool) -> None:
        """Called with the headers of a success, before its body is read."""

    def begins(self, data: bytes) -> None:
        """Called with the body's first bytes, unless they have a content coding."""
