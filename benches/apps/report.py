"""One contender's figures for one phase, and the table of them."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

# The median of fewer says more about the machine than about the page.
FEWEST_OF_A_KIND = 8


@dataclass
class Result:
    application: str
    phase: str
    contender: str
    requests: int
    writes: int
    reads: int
    """The application's reads that reached Postgres."""
    spared: float
    limit: float
    """The share of reads whose answer was the same as that statement's last."""
    cpu_ms: dict[str, float]
    """For a request, by part."""
    cpu_ms_in_turns: dict[str, float]
    """Without the background work that it did while other contenders had their turns."""
    postgres_share: float
    """Of its CPU with no cache."""
    postgres_floor: float
    """The share that would be left if the reads within the limit cost nothing, and nor did the cache."""
    differing: int
    p50_ms: float
    p99_ms: float
    kinds: dict[str, tuple[float, int]]
    """For each kind of page, the median of a request's time over the same request's with no cache, and their number."""


def summarize(kinds: list[str], seconds: list[float], uncached: list[float]) -> dict[str, Any]:
    ratios = defaultdict(list)
    for kind, ours, theirs in zip(kinds, seconds, uncached, strict=True):
        ratios[kind].append(ours / theirs)
    percentiles = statistics.quantiles(seconds, n=100, method="inclusive")
    return {
        "p50_ms": percentiles[49] * 1000,
        "p99_ms": percentiles[98] * 1000,
        "kinds": {kind: (statistics.median(each), len(each)) for kind, each in ratios.items()},
    }


def _cells(result: Result) -> dict[str, str]:
    common = [(ratio, kind) for kind, (ratio, count) in result.kinds.items() if count >= FEWEST_OF_A_KIND]
    cpu = {part: f"{milliseconds:.2f}" for part, milliseconds in result.cpu_ms.items()}
    return {
        "Phase": result.phase,
        "Contender": result.contender,
        "Spared": f"{result.spared:.1%}",
        "Limit": f"{result.limit:.1%}",
        "Postgres": f"{cpu['postgres']} ({result.postgres_share:.0%})",
        "Floor": f"{result.postgres_floor:.0%}",
        "In its turns": f"{result.cpu_ms_in_turns['postgres']:.2f}",
        **{part.title(): cpu.get(part, "") for part in ("redis", "daemon", "proxy")},
        "p50": f"{result.p50_ms:.1f}",
        "p99": f"{result.p99_ms:.1f}",
        "Slowest kind": "{:.2f} {}".format(*max(common)) if common else "",
        "Differ": f"{result.differing} of {result.requests}",
    }


def table(results: list[Result]) -> str:
    rows = [_cells(result) for result in results]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    title = f"{results[0].application}. CPU for a request and times are in milliseconds.\n"
    return "\n".join([title, *(f"| {' | '.join(line)} |" for line in lines)])
