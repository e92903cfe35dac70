"""Why a build failed. Python's exception gives only the command; the compiler has said the rest."""

from collections.abc import Sequence

from vlaunch._diagnosis.markers import load_markers
from vlaunch._diagnosis.matching import Match, quote
from vlaunch._diagnosis.transcript import Incident
from vlaunch._logs import Report
from vlaunch._types.cause import Category, Evidence


def compilers_complaint(root: Match, incidents: Sequence[Incident], reach: int) -> Evidence | None:
    """The first error in an exception's message, or else on stderr, within `reach` routine lines of the failure."""
    if not _is_a_failed_build(root):
        return None
    near = (item.report for item in incidents if abs(item.routine_lines - root.incident.routine_lines) <= reach)
    errors = list(filter(_is_a_compilers_error, near))
    quoted = [report for report in errors if report.inside]
    printed = [report for report in errors if not report.first.level]
    return next((quote([report.first]) for report in quoted or printed), None)


def _is_a_failed_build(root: Match) -> bool:
    # vLLM also inspects models in a subprocess, whose crash has the same exception.
    may_be = not root.signature.from_user and root.signature.category in (Category.KERNEL, Category.INSTALL)
    return may_be and any(words in root.evidence[0].text for words in load_markers().lists["failed-builds"])


def _is_a_compilers_error(report: Report) -> bool:
    text, may_be = " ".join(report.first.text.split()), not (report.is_exception or report.in_warning)
    return may_be and any(words in text for words in load_markers().lists["compiler-errors"])
