"""From bytes to lines, records and reports."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from vlaunch._logs import LineFilter, LineReader, Record, ReportBuilder, parse_records
from vlaunch._logs.lines import MAX_LINE_BYTES

ROUTINE = [
    b"(APIServer pid=1) INFO 03-02 10:00:00 [a.py:1] an error-free line",
    b"\x1b[1;36m(Worker pid=2)\x1b[0;0m DEBUG 03-02 10:00:00 [v1/a.py:1] detail",
    b"INFO 03-02 10:00:00 a.py:1] the oldest format",
    b'INFO:     127.0.0.1:5 - "GET /health HTTP/1.1" 200 OK',
    b'{"asctime": "03-02 10:00:00", "levelname": "INFO", "name": "vllm", "message": "detail"}',
]
NOTABLE = [b"INFO 03-02 10:00:00 [a.py:1] Marked line", b"ERROR 03-02 10:00:00 [a.py:1] x", b"KeyError: 1"]
CHATTER = [b"chatter", b""]


def reader():
    return LineReader(LineFilter(["Marked"], access_lines=False))


@example([CHATTER[0], ROUTINE[0], NOTABLE[1]], 400, True)
@given(st.lists(st.sampled_from(ROUTINE + NOTABLE + CHATTER)), st.integers(1, 400), st.booleans())
def test_exactly_the_wanted_lines_come_out_with_their_numbers(lines, size, in_flood):
    log, lines_reader = b"".join(line + b"\n" for line in lines), reader()
    lines_reader.required_words = (b"error",) if in_flood else ()
    read = [item for start in range(0, len(log), size) for item in lines_reader.read(log[start : start + size], 1)]

    wanted = NOTABLE if in_flood else NOTABLE + CHATTER
    assert read == [(number, line) for number, line in enumerate(lines, 1) if line in wanted]
    assert lines_reader.next_number == len(lines) + 1


def test_streams_keep_their_own_unfinished_lines():
    lines = reader()
    chunks = [(b"out", 1), (b"err\n", 2), (b"put\n", 1)]

    assert [item for chunk in chunks for item in lines.read(*chunk)] == [(1, b"err"), (2, b"output")]


def test_an_endless_line_is_cut():
    lines = reader()
    for _ in range(4):
        assert not list(lines.read(b"x" * MAX_LINE_BYTES, 1))

    assert list(lines.read(b"x\nnext\n", 1)) == [(1, b"x" * MAX_LINE_BYTES), (2, b"next")]


def test_a_progress_bar_is_read_before_its_line_ends():
    assert list(reader().read(b"\rbar 1%|\rbar 2%|", 2)) == [(1, b"\rbar 1%|")]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("(Worker_TP1 pid=7) ERROR 03-02 10:00:00 [v1/core.py:9]   x\r", ("  x", "Worker_TP1 7", "ERROR", "core.py:9")),
        ("ERROR 03-02 10:00:00 engine.py:366] x", ("x", "", "ERROR", "engine.py:366")),
        ("\x1b[1;36m(VllmWorker rank=0 pid=7)\x1b[0;0m x", ("x", "VllmWorker rank=0 7", "", "")),
        ("[rank3]: x", ("x", "rank3", "", "")),
        ("[rank3]:[E302 10:00:00.123 Group.cpp:61] x", ("x", "rank3", "ERROR", "Group.cpp:61")),
        ("INFO:     x", ("x", "", "INFO", "")),
        ("bar 5%|# | 1/20(Worker pid=7) ERROR 03-02 10:00:00 [a.py:1] x", ("x", "Worker 7", "ERROR", "a.py:1")),
        ("2026-03-02 10:00:00.123 KeyError: 1", ("KeyError: 1", "", "", "")),
        (
            "KeyError: (W pid=7) ERROR 03-02 10:00:00 [a.py:1] x",
            ("KeyError: (W pid=7) ERROR 03-02 10:00:00 [a.py:1] x", "", "", ""),
        ),
        ("/a.py:1: UserWarning: x", ("/a.py:1: UserWarning: x", "", "WARNING", "")),
        ('{"not": "a record"}', ('{"not": "a record"}', "", "", "")),
    ],
)
def test_records(line, expected):
    assert parse_records(1, line.encode())[-1] == Record(1, *expected)


def exceptions(log):
    builder = ReportBuilder()
    reports = [builder.add(Record(number, line), 1) for number, line in enumerate(log.splitlines(), 1)]
    return [report for report in reports if report and report.is_exception]


CHAIN = """Something failed
Traceback (most recent call last):
  File "/env/site-packages/pkg/a.py", line 1, in inner
    size: int = Config
KeyError: 'a'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "b.py", line 2, in outer
    raise Refused(
pkg.Refused: first line
second line
"""


@pytest.mark.parametrize("log", [CHAIN, CHAIN.replace("\n    ", "\n").replace("\n  ", "\n")], ids=["intact", "flush"])
def test_a_chain_is_rebuilt_with_or_without_indentation(log):
    inner, outer = exceptions(log)

    assert (inner.heading, inner.frames, inner.reraised) == ("Something failed", ("/pkg/a.py:inner",), True)
    assert (outer.chain, outer.frames) == ((inner, outer), ("b.py:outer",))
    assert [line.text for line in outer.lines] == ["pkg.Refused: first line", "second line"]
