import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlaunch._catalogue.pattern import Pattern, Text
from vlaunch._diagnosis import matching, transcript
from vlaunch._diagnosis.markers import load_markers
from vlaunch._logs import lines, records, reports

if sys.version_info >= (3, 11):
    from re import _parser as parser
else:
    import sre_parse as parser


@pytest.mark.parametrize(
    ("pattern", "text", "values"),
    [
        ("out of MEMORY", "İ CUDA Out Of memory", {}),
        ("a (b) [c] $d", "a (b) [c] $d", {}),
        ("first*second", "second, then first", None),
        ("^Killed", "Not killed", None),
        ("length is {n}", "length is 2048. Try", {"n": "2048"}),
        ("({free}/{total} GiB)", "(7.3/80.0 GiB)", {"free": "7.3", "total": "80"}),
        ("named '{module}", "named 'Flash.Attn'", {"module": "Flash.Attn"}),
        ("arguments: {flags...}", "arguments: --a 1 --b", {"flags": "--a 1 --b"}),
        ("proc(s): {}", "proc(s): {}", {}),
    ],
)
def test_search(pattern, text, values):
    found = Pattern(pattern).search(Text(text))

    assert (found and found.values) == values


def longest_match(expression):
    """Look-arounds included. A search does bounded work at each position when this is finite."""
    source = expression.pattern if isinstance(expression.pattern, str) else expression.pattern.decode()
    return parser.parse(re.sub(r"\(\?[=!]", "(?:", source)).getwidth()[1]


def test_no_expression_that_reads_a_log_has_an_unbounded_repeat():
    modules = (lines, records, reports, matching, transcript)
    expressions = [value for module in modules for value in vars(module).values() if isinstance(value, re.Pattern)]
    line_filter = load_markers().line_filter(serving=False)

    assert len(expressions) > 10
    assert max(map(longest_match, [*expressions, line_filter.passing, line_filter.marked])) < 2000


@given(
    st.lists(st.sampled_from(["*", "^", "{a}", "{b...}", "{", "}", "\\", "(?=(", "]", "-", ".", "1", "é"]), max_size=8)
)
def test_any_pattern_compiles_to_bounded_pieces(parts):
    pattern = Pattern("".join(parts))
    found = pattern.search(Text("".join(parts) * 3))

    assert found is None or set(found.values) <= {"a", "b"}
    assert all(longest_match(piece) < 40_000 for piece in pattern._compiled)
