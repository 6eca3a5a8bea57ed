"""Draws what each kind of read takes, as bars in SVG."""

from collections.abc import Iterator, Mapping

COLOURS = ["#9aa3ad", "#db7c26", "#2f81f7", "#3fb950"]
# Readable on both white and near black, as the page behind may be either.
INK = "#737c87"
PANEL_WIDTH, PANEL_HEIGHT, LABEL, LONGEST_BAR, LINE = 440, 120, 110, 250, 20


def panel(title: str, micros: Mapping[str, float]) -> Iterator[str]:
    yield f'<text y="14" font-size="14" font-weight="bold">{title}</text>'
    for row, ((name, value), colour) in enumerate(zip(micros.items(), COLOURS, strict=True)):
        top, width = 24 + row * LINE, round(value / max(micros.values()) * LONGEST_BAR)
        yield f'<text x="{LABEL - 8}" y="{top + 13}" text-anchor="end">{name}</text>'
        yield f'<rect x="{LABEL}" y="{top}" width="{width}" height="{LINE - 3}" fill="{colour}"/>'
        yield f'<text x="{LABEL + width + 6}" y="{top + 13}">{value / 1000:.3g} ms</text>'


def draw(panels: Mapping[str, Mapping[str, float]]) -> str:
    """Two panels to a row, each on a scale of its own."""
    width, height = 2 * PANEL_WIDTH, (len(panels) + 1) // 2 * PANEL_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img"'
        f' font-family="sans-serif" font-size="12" fill="{INK}">',
        "<title>The time of a read in Django, with no cache, django-cacheops and walcache</title>",
    ]
    for index, (title, micros) in enumerate(panels.items()):
        row, column = divmod(index, 2)
        lines += [
            f'<g transform="translate({column * PANEL_WIDTH} {row * PANEL_HEIGHT})">',
            *panel(title, micros),
            "</g>",
        ]
    return "\n".join([*lines, "</svg>\n"])
