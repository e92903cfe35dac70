"""Choosing the root cause among everything that went wrong in one log."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vlaunch._catalogue.catalogue import Catalogue
from vlaunch._catalogue.pattern import first_found
from vlaunch._catalogue.signature import Role, Trait
from vlaunch._diagnosis.aim import aimed, under_its_component
from vlaunch._diagnosis.builds import compilers_complaint
from vlaunch._diagnosis.markers import load_markers
from vlaunch._diagnosis.matching import Match
from vlaunch._diagnosis.packages import with_packages
from vlaunch._diagnosis.refusals import telling_reasons
from vlaunch._diagnosis.standstill import last_wait
from vlaunch._diagnosis.transcript import Incident, Transcript
from vlaunch._types.cause import Category, Cause, Evidence, Mark, Outlook, Phase

# A server that logs this many routine lines after an error has lived through it: one that died later, one that did not.
_SURVIVAL_LINES = 100
_SURVIVAL_LINES_IF_ALIVE = 10
# While the other ranks wait for one whose step failed, probes fill the log for minutes.
_STANDSTILL_LINES = 3000
# An error explains a vaguer one only if hardly anything routine lies between them.
_NEARBY_LINES = 20
_STOP_LINES = 30
_ENDING_CATEGORIES = (Category.CRASH, Category.HANG, Category.HARDWARE, Category.DEVICE_MEMORY, Category.COMMUNICATION)
_WAITS = (Category.HANG, Category.COMMUNICATION)
_IMPORT_FAILURES = ("No module named", "ImportError", "cannot import name")
_STATING = (Role.CAUSE, Role.SYMPTOM, Role.GUESS)


def rank_matches(matches: Sequence[Match], transcript: Transcript, *, ended: bool, hung: bool = False) -> list[Match]:
    """The root cause, then what supports it. Empty when nothing fatal happened."""
    first_fatal = next((match.incident for match in matches if match.incident.fatal), None)
    awaited = _awaited_steps(matches, transcript, ended=ended, hung=hung)
    suspects = [
        match
        for match in matches
        if match.incident in awaited or _is_suspect(match, transcript, first_fatal, ended=ended)
    ]
    suspects = [match for match in suspects if not _was_optional(match, suspects)]
    if not suspects:
        return []
    root = _root(suspects)
    if not ended and _is_part_of_a_requested_stop(root, transcript):
        return []
    roots = [root]
    if not root.signature.from_user and (explanation := _explanation(root, matches)):
        roots.insert(0, explanation)
    if root.signature.role is not Role.CAUSE or not root.incident.fatal:
        roots += [match for match in suspects if match.signature.role is not Role.WRAPPER or not states_cause(root)]
    return roots


def states_cause(match: Match) -> bool:
    return match.signature.role in _STATING


def cause_of(ranked: Sequence[Match], facts: Mapping[str, str], transcript: Transcript, catalogue: Catalogue) -> Cause:
    root, had_served = ranked[0], "ready" in transcript.facts
    evidence = _distinct([*_distinct(root.evidence)[:2], *(match.evidence[0] for match in ranked), *root.evidence])
    if complaint := compilers_complaint(root, transcript.incidents, _NEARBY_LINES):
        evidence = _distinct([complaint, *evidence])
    refusals = telling_reasons("\n".join(line.text for line in root.incident.report.lines))
    cause = root.signature.cause(evidence[:3], {**facts, **refusals, **root.values}, root.scene)
    if not root.signature.from_user:
        cause = under_its_component(aimed(cause, root.signature, root.scene), root.signature, catalogue)
        if root.signature.role is Role.GUESS or Trait.HINTS_AT_VERSIONS in root.signature.traits:
            cause = with_packages(cause, root.scene)
    if Trait.OUTLASTS_A_RESTART in root.signature.traits and root.incident.in_engine:
        return cause.marked(Mark.LASTING)
    if _fails_any_request(root, cause, transcript):
        return replace(cause.marked(Mark.LASTING), outlook=Outlook.REPEATS)
    # This command has already served. Only an exact cause with a cure is a reason not to run it again.
    # For one that has never answered, a symptom is enough, as in any failed start.
    proofs = (Role.CAUSE, Role.SYMPTOM) if transcript.on_trial else (Role.CAUSE,)
    unproven = root.signature.role not in proofs or (had_served and not cause.fallbacks)
    if root.scene.phase is Phase.SERVING and cause.outlook is Outlook.REPEATS and unproven:
        cause = replace(cause, outlook=Outlook.MAY_PASS)
    return cause


def _fails_any_request(root: Match, cause: Cause, transcript: Transcript) -> bool:
    """A known component raised an error in a request, and nothing shows that the server ever answered one."""
    is_first = cause.phase is Phase.SERVING and (transcript.on_trial or transcript.phase is not Phase.SERVING)
    is_placed = cause.values.get("component", root.signature.component) not in (None, "unknown")
    # A guess hopes for a restart because of a client's odd request, and ours is none.
    is_our_guess = root.signature.role is Role.GUESS and not root.signature.from_user
    repeats = cause.outlook is Outlook.REPEATS or (transcript.on_trial and is_our_guess)
    return is_first and is_placed and repeats and bool(cause.fallbacks)


def _distinct(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Without repeats: each rank prints the same line, give or take its numbers."""
    seen: dict[str, Evidence] = {}
    for item in evidence:
        seen.setdefault("".join(filter(str.isalpha, item.text[:300])), item)
    return list(seen.values())


def _is_suspect(match: Match, transcript: Transcript, first_fatal: Incident | None, *, ended: bool) -> bool:
    incident = match.incident
    # vLLM runs its shutdown code on the way out of a failure too, and may print the exception only afterwards.
    unrequested = ended or (incident.fatal and incident.phase is not Phase.SERVING)
    if incident.after_shutdown and not (unrequested and states_cause(match)):
        return False
    if incident.fatal:
        return True
    # A library that warns has got past its failure, but what it says of the hardware stays true.
    is_past = incident.report.in_warning and match.signature.category is not Category.HARDWARE
    if is_past or incident.report.first.level == "WARNING":
        return False
    if not (first_fatal or ended or _can_end_a_server(match)) and transcript.ends_with_an_answer():
        return False
    if incident.phase is Phase.SERVING:
        routine_lines = first_fatal.routine_lines if first_fatal else transcript.lines.routine_lines
        is_alive = "ready" in transcript.facts and not (first_fatal or ended)
        is_recent = routine_lines - incident.routine_lines < (_SURVIVAL_LINES_IF_ALIVE if is_alive else _SURVIVAL_LINES)
        return is_recent and ("ready" not in transcript.facts or _can_end_a_server(match))
    if not first_fatal:
        return incident.milestones == transcript.milestones
    # The other ranks can get one phase further before they miss the one that failed.
    return first_fatal.milestones - incident.milestones <= (match.signature.role is not Role.GUESS)


def _awaited_steps(matches: Sequence[Match], transcript: Transcript, *, ended: bool, hung: bool) -> set[Incident]:
    """The failed steps that other ranks were still waiting for, where the server ended in a wait or is in one."""
    steps = [match for match in matches if _is_a_failed_step(match) and not match.incident.after_shutdown]
    if not steps:
        return set()
    last_words = next((match for match in matches if match.incident.fatal and states_cause(match)), None)
    if last_words:
        waited, end = last_words.signature.category in _WAITS, last_words.incident.routine_lines
    else:
        waited, end = hung or bool(not ended and last_wait(transcript)), transcript.lines.routine_lines
    # A much later step that failed of itself, and not while waiting, shows that the server had gone on.
    own = (
        step.incident.routine_lines for step in steps if states_cause(step) and step.signature.category not in _WAITS
    )
    start = max(end - _STANDSTILL_LINES, max((at for at in own if at <= end), default=0) - _SURVIVAL_LINES)
    return {step.incident for step in steps if waited and step.incident.routine_lines > start}


def _was_optional(match: Match, suspects: Sequence[Match]) -> bool:
    """An import failed, vLLM logged that and went on with its work, and then something else failed."""
    incident = match.incident
    if incident.fatal or not any(words in incident.report.first.text for words in _IMPORT_FAILURES):
        return False
    later = (other for other in suspects if other.incident.routine_lines > incident.routine_lines)
    return any(states_cause(other) and other.signature.category is not Category.INSTALL for other in later)


def _is_part_of_a_requested_stop(root: Match, transcript: Transcript) -> bool:
    """A signal to the whole process group can end the engine before the server logs that it got one too."""
    request = transcript.stop_request
    is_close = request is not None and request.number - root.incident.report.first.number <= _STOP_LINES
    return is_close and root.signature.role is Role.WRAPPER


def _can_end_a_server(match: Match) -> bool:
    signature = match.signature
    if match.incident.in_engine or signature.from_user or signature.detector == "ending:oom-kill":
        return True
    is_vague = signature.role is Role.GUESS or Trait.FOLLOWS_ANY_STOP in signature.traits
    return signature.category in _ENDING_CATEGORIES and not is_vague


def _root(suspects: Sequence[Match]) -> Match:
    if users := [match for match in suspects if match.signature.from_user and states_cause(match)]:
        return users[0]
    stating = [match for match in suspects if states_cause(match)]
    if not stating:
        return min(suspects, key=lambda match: (match.signature.role is Role.WRAPPER, not _is_exception(match)))
    proven = next((match for match in stating if match.incident.fatal), None)
    if proven:
        # While serving, a worker's exception is not fatal by itself: the engine then dies quoting it.
        proven = next((match for match in stating if _is_quoted_by(match, proven)), proven)
    if proven and proven.signature.role is Role.CAUSE:
        return proven
    # A vague failure yields to an exact line before it; where no failure is proven, to one anywhere.
    rivals = [match for match in stating[: stating.index(proven)] if _is_near(match, proven)] if proven else stating
    if exact := [match for match in rivals if match.signature.role is Role.CAUSE]:
        return min(exact, key=lambda match: not _is_exception(match))
    if proven and (proven.signature.role is Role.GUESS or proven.signature.category in _WAITS):
        return next(filter(_is_a_failed_step, stating[: stating.index(proven)]), proven)
    return proven or min(stating, key=lambda match: (match.signature.role is Role.GUESS, not _is_exception(match)))


def _is_quoted_by(earlier: Match, later: Match) -> bool:
    message = earlier.incident.report.first.text.partition(": ")[2][:80]
    return earlier.incident.in_engine and f"Worker failed with error '{message}" in later.scene.text.original


def _is_a_failed_step(match: Match) -> bool:
    """The engine is not always told of it, and then trips over the missing output or waits for it in vain."""
    report, lists = match.incident.report, load_markers().lists
    in_a_step = any(frame.endswith(lists["step-frames"]) for frame in report.frames)
    return in_a_step and report.heading.startswith(lists["worker-errors"])


def _is_near(earlier: Match, later: Match) -> bool:
    before, after = earlier.incident, later.incident
    return before.milestones == after.milestones and after.routine_lines - before.routine_lines <= _NEARBY_LINES


def _is_exception(match: Match) -> bool:
    return match.incident.report.is_exception


def _may_explain(match: Match, root: Match) -> bool:
    """While it serves, an old line has been lived through, and a warning may quote a client."""
    if match.signature.from_user or match.incident.phase is not Phase.SERVING:
        return True
    return _is_near(match, root) and match.incident.report.first.level != "WARNING"


def _explanation(root: Match, matches: Sequence[Match]) -> Match | None:
    others = (match for match in matches if match.signature is not root.signature and _may_explain(match, root))
    if Trait.HIDES_THE_ERROR in root.signature.traits:
        return next((match for match in others if match.signature.explains), None)
    return next((match for match in others if first_found(match.signature.explains, root.scene.text)), None)
