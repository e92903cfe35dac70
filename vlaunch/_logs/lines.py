"""Bytes to numbered lines. Routine lines, nearly all of a log, are counted but never reach Python code."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import TypeVar

MAX_LINE_BYTES = 64 << 10
"""No more of a line is analysed."""

_Key = TypeVar("_Key")
_COLOUR = r"(?:\x1b\[[0-9;]{1,12}m)?"
_PROCESS = rf"{_COLOUR}(?:\([^)\n]{{1,80}}\){_COLOUR} {_COLOUR})?"
_LOGGED = rf"(?:INFO|DEBUG){_COLOUR} [^\]\n]{{1,160}}\]{_COLOUR} "
_UVICORN = rf"INFO{_COLOUR}:     "
_BAR = re.compile(rf"{_PROCESS}\r".encode())
_JSON = r'\{[^\n]{0,60}?"levelname": "(?:INFO|DEBUG)"[^\n]{0,200}?"message": "'


class LineFilter:
    """Passes each line that is above INFO, has no level, or whose message starts with one of the openings."""

    def __init__(self, openings: Iterable[str], *, access_lines: bool) -> None:
        openings = sorted(set(openings))
        self._openings = "|".join(
            "{}(?:{})".format(re.escape(letter), "|".join(re.escape(opening[1:]) for opening in alike))
            for letter, alike in groupby(openings, key=lambda opening: opening[0])
        )
        headers = _LOGGED if access_lines else f"{_UVICORN}|{_LOGGED}"
        routine = rf"(?:{_PROCESS}(?:{headers})|{_JSON})(?!{self._openings})"
        # The commonest shapes again, without colour or optional parts, which is three times as fast.
        other = "[^{}]".format(re.escape("".join({opening[0] for opening in openings})))
        rest = r" [^\]]{1,160}\] " if access_lines else r"(?::     | [^\]]{1,160}\] )"
        rest += f"(?:{other}|(?!{self._openings}))"
        common = rf"\([^ ]{{1,60}} pid=[^)]{{1,10}}\) INFO{rest}|INFO{rest}"
        self.passing = re.compile(rf"\n(?!{common}|{routine})".encode())

    @cached_property
    def marked(self) -> re.Pattern[bytes]:
        return re.compile(rf"\n(?:{_PROCESS}(?:{_UVICORN}|{_LOGGED}|\r|)|{_JSON})(?:{self._openings})".encode())


class LineReader:
    """Numbers lines across streams, in the order in which they end. Only a newline counts as an end."""

    def __init__(self, line_filter: LineFilter) -> None:
        self.filter = line_filter
        self.required_words: tuple[bytes, ...] = ()
        """When given, a line without an opening is routine too unless it holds one of these, in any case."""
        self.next_number = 1
        self.routine_lines = 0
        self.unfinished: dict[int, bytes] = {}

    def read(self, data: bytes, stream: int) -> Iterator[tuple[int, bytes]]:
        """The filter and the words may be changed between any two lines."""
        held = self.unfinished.pop(stream, b"")
        end = data.rfind(b"\n")
        if end >= 0:
            yield from self._whole_lines(_Chunk(b"".join((b"\n", held, data)), len(held) + end + 1))
            held = b""
        rest = held + data[end + 1 : end + 1 + MAX_LINE_BYTES - len(held)]
        # A progress bar redraws itself for minutes without a newline.
        if _BAR.match(rest):
            yield self.next_number, rest[: rest.rindex(b"\r")]
            rest = rest[rest.rindex(b"\r") :]
        if rest:
            self.unfinished[stream] = rest

    def _whole_lines(self, chunk: "_Chunk") -> Iterator[tuple[int, bytes]]:
        text, position = chunk.text, 0
        while position < chunk.last:
            start = self._next_wanted(chunk, position)
            if start > position:
                skipped = text.count(b"\n", position, start)
                self.routine_lines += skipped
                self.next_number += skipped
            if start == chunk.last:
                return
            position = text.index(b"\n", start + 1)
            self.next_number += 1
            yield self.next_number - 1, shortened(text[start + 1 : position])

    def _next_wanted(self, chunk: "_Chunk", position: int) -> int:
        """A routine line stays routine, whatever word it holds."""
        start = chunk.next_match(self.filter.passing, position)
        while self.required_words and start < chunk.last:
            notable = chunk.next_notable(self.filter.marked, self.required_words, start)
            if notable == start:
                break
            start = chunk.next_match(self.filter.passing, notable)
        return start


def shortened(line: bytes) -> bytes:
    """An overlong line keeps its start, and what follows the last redraw of a progress bar."""
    if len(line) <= MAX_LINE_BYTES:
        return line
    redraw = line.rfind(b"\r", MAX_LINE_BYTES // 2, -1)
    if redraw < 0:
        return line[:MAX_LINE_BYTES]
    return line[: MAX_LINE_BYTES // 2] + line[redraw : redraw + MAX_LINE_BYTES // 2]


class _Chunk:
    """Whole lines, each behind a newline. A line's position is that newline's; `last` stands for none."""

    def __init__(self, text: bytes, last: int) -> None:
        self.text, self.last = text, last
        self._upcoming: dict[object, int] = {}

    def next_match(self, pattern: re.Pattern[bytes], position: int) -> int:
        found = pattern.search(self.text, position, self.last)
        return found.start() if found else self.last

    def next_notable(self, pattern: re.Pattern[bytes], words: Iterable[bytes], position: int) -> int:
        marked = self._remembered(pattern, position, self.next_match)
        return min(marked, *(self._remembered(word, position, self._next_holding) for word in words))

    def _remembered(self, key: _Key, position: int, find: Callable[[_Key, int], int]) -> int:
        """Searches again only once the last find is behind us, so that each search crosses the chunk once."""
        if self._upcoming.get(key, -1) < position:
            self._upcoming[key] = find(key, position)
        return self._upcoming[key]

    def _next_holding(self, word: bytes, position: int) -> int:
        found = self._folded.find(word, position, self.last)
        return self.last if found < 0 else self.text.rindex(b"\n", position, found)

    @cached_property
    def _folded(self) -> bytes:
        return self.text.lower()
