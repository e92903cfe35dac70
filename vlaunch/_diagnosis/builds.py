"""Why a build failed. Python's exception gives only the command; the compiler has said the rest."""

from collections.abc import Sequence
from itertools import takewhile

from vlaunch._diagnosis.markers import load_markers
from vlaunch._diagnosis.matching import Match, quote
from vlaunch._diagnosis.transcript import Incident
from vlaunch._logs import Report, only_announces
from vlaunch._types.cause import Category, Evidence


def compilers_complaint(root: Match, incidents: Sequence[Incident], reach: int) -> Evidence | None:
    """The first error in the exception's message, or else on stderr, up to `reach` routine lines before it."""
    if not _is_a_failed_build(root):
        return None
    own = root.incident.report
    quoted = (item.report for item in incidents if item.report.inside in (*own.chain, own.inside or own))
    before = takewhile(lambda item: item is not root.incident, incidents)
    near = (item.report for item in before if root.incident.routine_lines - item.routine_lines <= reach)
    printed = (report for report in near if not (report.first.level or report.inside))
    return next((quote([report.first]) for report in (*quoted, *printed) if _is_a_compilers_error(report)), None)


def _is_a_failed_build(root: Match) -> bool:
    # vLLM also inspects models in a subprocess, whose crash has the same exception.
    may_be = not root.signature.from_user and root.signature.category in (Category.KERNEL, Category.INSTALL)
    return may_be and any(words in root.evidence[0].text for words in load_markers().lists["failed-builds"])


def _is_a_compilers_error(report: Report) -> bool:
    lists, text = load_markers().lists, " ".join(report.first.text.split())
    is_output = report.inside and only_announces(report.inside.first.text)
    signs = (*lists["compiler-errors"], *(lists["shell-errors"] if is_output else ()))
    return not (report.is_exception or report.in_warning) and any(words in text for words in signs)
