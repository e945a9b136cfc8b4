"""Words for counts, sizes, times and names, which messages and reports share."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TextIO


def format_bytes(size: float | None) -> str:
    """Decimal units, as bandwidths are quoted in: `512 B`, `4.1 kB`, `48 MB`."""
    if size is None:
        return "unknown"
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.1f} {unit}" if unit != "B" and size < 9.95 else f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def format_seconds(seconds: float) -> str:
    """Two or three figures: `0.045 ms`, `3.2 ms`, `180 ms`, `1.4 s`."""
    value, unit = (seconds, "s") if seconds >= 0.9995 else (seconds * 1000, "ms")
    if value >= 9.95:
        return f"{value:,.0f} {unit}"
    return f"{value:.2g} {unit}" if value >= 0.001 else "<0.001 ms"


def format_range(low: float, high: float) -> str:
    """A range of seconds: `3.2 to 11 ms`."""
    start, end = format_seconds(low), format_seconds(high)
    if start == end:
        return start
    number, unit = start.split()
    return f"{number if end.endswith(f' {unit}') else start} to {end}"


def format_share(part: float, whole: float) -> str:
    """A percentage that is 0% or 100% only when it is exactly so."""
    if whole <= 0:
        return "-"
    share = 100 * part / whole
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """`1 node`, `2 nodes`, `3 copies`."""
    if count == 1:
        return f"1 {noun}"
    regular = f"{noun[:-1]}ies" if noun.endswith("y") and noun[-2] not in "aeiou" else f"{noun}s"
    return f"{count:,} {nouns or regular}"


def listed(words: Iterable[str]) -> str:
    """`a`, `a and b`, `a, b and c`."""
    *first, last = [*words] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def some_names(names: Sequence[str], width: int) -> str:
    """As many names as fit in the width, then how many are left."""
    room = width - len(f" and {len(names):,} more")
    if len(", ".join(names[:width])) <= width:
        return ", ".join(names)
    if len(names) == 1:
        return shorten(names[0], width)
    text, shown = shorten(names[0], room), 1
    while len(text) + 2 + len(names[shown]) <= room:
        text, shown = f"{text}, {names[shown]}", shown + 1
    return f"{text} and {len(names) - shown:,} more"


def operator_counts(op_types: Iterable[str], limit: int = 3) -> str:
    """`12 Conv, 3 Relu, Add and 7 more`."""
    counts = Counter(op_types)
    shown = counts.most_common(limit + (len(counts) == limit + 1))
    words = [f"{count:,} {op_type}" if count > 1 else op_type for op_type, count in shown]
    rest = counts.total() - sum(count for _, count in shown)
    return ", ".join(words) + (f" and {rest:,} more" if rest else "")


def printable(text: str) -> str:
    """Spells out control, invisible and direction-changing characters, newlines included."""
    if text.isprintable():
        return str(text)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_shown(text: str) -> str:
    """As it will be printed. Escapes take more columns than their characters, so layout starts from this."""
    return printable(text) if text.isascii() else encodable(printable(text), sys.stdout)


def columns(text: str) -> int:
    """How wide the text is on a terminal."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text
    )


def shorten(text: str, width: int) -> str:
    """Drops the middle of a long name: its two ends tell it from its neighbours best."""
    text = as_shown(text)
    if columns(text) <= width:
        return text
    room = max(width - 3, 0)
    head = fitting(text, room * 2 // 5)
    return f"{head}...{fitting(text[::-1], room - columns(head))[::-1]}"


def fitting(text: str, width: int) -> str:
    """As much of the text's start as fits in the width."""
    text = text[:width]
    while columns(text) > width:
        text = text[:-1]
    return text


def encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
