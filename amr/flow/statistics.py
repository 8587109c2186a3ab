"""What `Runtime.statistics` gives."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Statistics:
    """A runtime at one moment, for a health page.

    >>> async with amr.Runtime() as runtime:
    ...     print(runtime.statistics().as_dict()["jobs"])
    0
    """

    jobs: int
    """The jobs that are running."""
    calls_in_flight: int
    """Of all their steps."""
    workers: int
    """Processes that are alive, or a cluster's threads."""
    busy_workers: int
    memory_limit: int
    memory_held: int
    """Bytes of jobs' blocks that wait in this process."""
    connections: int
    """At the most; some may have closed since."""
    requests_in_flight: int

    def as_dict(self) -> dict[str, int]:
        return asdict(self)
