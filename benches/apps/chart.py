"""Draws each application's reads and CPU in Postgres, as shares of those with no cache, as bars in SVG."""

from collections.abc import Iterator

from report import Result

BARS = {
    "reader": ("walcache library", "#2f81f7"),
    "proxy": ("walcache proxy", "#2f81f7"),
    "cachalot": ("django-cachalot", "#9aa3ad"),
    "pgpool": ("Pgpool", "#9aa3ad"),
}
# Readable on both white and near black, as the page behind may be either.
INK = "#737c87"
TITLE = "With 5 writes in 100 requests, as a share of no cache, which is the outline. Shorter is better."
NAMES, READS, CPU, WIDTH, LONGEST, LINE = 215, 225, 440, 790, 170, 19


def _bar(left: int, whole: int, share: float, colour: str, note: str = "") -> Iterator[str]:
    width = round(share * whole)
    yield f'<rect x="{left}" width="{width}" height="{LINE - 4}" fill="{colour}"/>'
    yield f'<rect x="{left}" width="{whole}" height="{LINE - 4}" fill="none" stroke="{INK}"/>'
    yield f'<text x="{left + max(width, whole) + 5}" y="12">{share:.0%}{note}</text>'


def draw(results: list[Result]) -> str:
    lines = [
        f'<text y="14">{TITLE}</text>',
        f'<text x="{READS}" y="38" font-weight="bold">Reads that reach Postgres</text>',
        f'<text x="{CPU}" y="38" font-weight="bold">Postgres\'s CPU</text>',
    ]
    top, application = 38, ""
    whole_cpu = round(LONGEST / max(result.postgres_share for result in results))
    for result in results:
        if result.contender not in BARS:
            continue
        if result.application != application:
            top, application = top + 10, result.application
            lines.append(f'<text y="{top + 12}" font-weight="bold">{application}</text>')
        name, colour = BARS[result.contender]
        note = f", {result.differing / result.requests:.0%} of pages wrong" if result.differing else ""
        row = [
            f'<text x="{NAMES}" y="12" text-anchor="end">{name}</text>',
            *_bar(READS, LONGEST, 1 - result.spared, colour),
            *_bar(CPU, whole_cpu, result.postgres_share, colour, note),
        ]
        lines.append(f'<g transform="translate(0 {top})">{"".join(row)}</g>')
        top += LINE
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" role="img"'
        f' font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([head, f"<title>{TITLE}</title>", *lines, "</svg>\n"])
