"""The one decision: given the whole situation, launch, fall back, restart or stop."""

from dataclasses import replace

from vlaunch._catalogue import is_found_by
from vlaunch._catalogue.fallbacks import FALLBACKS
from vlaunch._facts import Span, layout_of
from vlaunch._planner.case import is_an_outage
from vlaunch._planner.plan import History, Plan, Step
from vlaunch._planner.planner import exit_status, next_step, step_between, step_for_findings
from vlaunch._planner.situation import Failure, Situation
from vlaunch._planner.verdicts import same_failure
from vlaunch._types.cause import Category, Cause, Mark, Outlook, Phase
from vlaunch._types.errors import Exit
from vlaunch._types.events import RestartReason

REFILL_SECONDS = 600
# Two crashes further apart than this are not one recurring fault.
RECURRENCE_SECONDS = 24 * 3600
_SAME_FAILURES = 3
_LONGEST_DELAY = 60.0


def decide(situation: Situation) -> Step:
    informed = situation.informed()
    step = _after_failure(informed, situation.failure) if situation.failure else _before_launch(informed)
    if situation.failure:
        step = _judging_fast_start(situation, situation.failure, step)
    if step.action == "stop":
        return _recalling_the_first(step)
    digest, cause = step.history.failed_memory or (None, None)
    if cause is None or digest != step.plan.launch.digest:
        return step
    # The ladder has come back to the remembered launch, whose end we have just seen.
    step = replace(step, history=replace(step.history, failed_memory=None))
    further = decide(situation.after(step).failed(Failure(cause)))
    if further.action == "stop":
        return further
    return replace(step_between(situation.plan, further.plan, step.cause), history=further.history)


def _recalling_the_first(stop: Step) -> Step:
    """Our own step may have led to the last failure, and then the first is the one for a person to mend."""
    first = next((move.cause for move in stop.plan.moves), None)
    if first is None or stop.cause is None or first.id == stop.cause.id or same_failure(first, stop.cause):
        return stop
    if stop.history.has_served or is_an_outage(stop.cause):
        return stop
    return replace(stop, reason=f"{stop.reason}; the first failure was: {first.summary.rstrip('.')} [{first.id}]")


def _before_launch(situation: Situation) -> Step:
    plan, policy, history = situation.plan, situation.policy, situation.history
    fatal = tuple(finding.cause for finding in situation.findings if finding.severity == "fatal")
    if not fatal:
        return Step("launch", plan, None, history=history)
    if policy.observe or not policy.preflight:
        setting = "--observe" if policy.observe else "--preflight off"
        reason = f"With {setting}, vlaunch launches the command in spite of the findings."
        return Step("launch", plan, None, reason=reason, history=history)
    step = step_for_findings(plan, fatal, policy, situation.facts)
    if step.action == "stop":
        return replace(step, reason=f"{step.reason}; to launch it anyway, use --preflight off", history=history)
    return replace(step, history=history.led_by(fatal, preflight=True))


def _after_failure(situation: Situation, failure: Failure) -> Step:
    plan, policy = situation.plan, situation.policy
    history, cause = _refilled(situation.history, failure.served_seconds or 0), _judged(failure)

    def give_up(reason: str, status: Exit) -> Step:
        return Step("stop", plan, failure.cause, reason=reason, status=status, history=history)

    recurring = cause.id in history.seen
    step = next_step(plan, cause, policy, situation.facts, recurring or _is_pinned_down(cause, history))
    if policy.observe:
        ruled_out = f"; it rules out {', '.join(map(str, step.changes))}" if step.changes else ""
        return give_up(f"observe is on, so nothing is changed or restarted{ruled_out}", exit_status(cause))
    # What worked once and now fails for good may itself be the trouble, so the user's own command gets its turn.
    for_good = cause.outlook is Outlook.REPEATS or (cause.outlook is Outlook.MAY_PASS and recurring)
    is_suspect = history.from_memory and for_good and not is_an_outage(cause)
    afresh = is_suspect and layout_of(plan.launch).span < Span.PEERS
    if step.action == "stop" and not afresh:
        return replace(step, history=history)
    if not history.has_served and history.launches >= policy.max_attempts:
        return give_up(f"max-attempts ({policy.max_attempts}) is used up", exit_status(cause))
    if afresh:
        fresh = History(launches=history.launches, failed_memory=(plan.launch.digest, cause))
        return replace(step_between(plan, Plan.start(plan.origin), cause), history=fresh)
    futile = (*history.futile, cause.id) if step.action == "restart" and not history.has_served else ()
    if futile.count(cause.id) >= _SAME_FAILURES:
        return give_up(f"the same command failed to start in the same way {_SAME_FAILURES} times", Exit.TRY_LATER)
    after = replace(history, futile=futile, seen=history.seen | {cause.id})
    if step.changed and not _only_bridges(step):
        after = after.led_by((cause,), preflight=False)
    if not history.has_served and step.action != "restart":
        return replace(step, history=after)
    if history.restarts >= policy.max_restarts:
        return give_up(f"max-restarts ({policy.max_restarts}) is used up", Exit.TRY_LATER)
    after = replace(after, restarts=history.restarts + 1)
    return replace(step, history=after, restart=_reason(failure), backoff=_backoff(history.restarts))


def _only_bridges(step: Step) -> bool:
    """It begins or ends the way around an outage, which says nothing about the launch itself."""
    return all(FALLBACKS[item.fallback].for_now for item in (*step.applied, *step.taken_back))


def _is_pinned_down(cause: Cause, history: History) -> bool:
    """A first start crashed in a component that we can name or ran out of time, so it is not worth repeating."""
    starting = not history.has_served and cause.phase is not Phase.SERVING
    crashed = cause.has(Mark.TRACED_TO_A_COMPONENT)
    return starting and (crashed or (cause.category is Category.HANG and cause.fallbacks == ("set-variable",)))


def _judging_fast_start(situation: Situation, failure: Failure, step: Step) -> Step:
    """A failure that nothing explains gets one plain launch. If that fails alike, fast start was not to blame."""
    history, cause = situation.history, failure.cause
    if history.starts_plainly and cause.id == history.unexplained and failure.served_seconds is None:
        return replace(step, history=replace(step.history, starts_plainly=False))
    if not failure.under_fast_start or history.unexplained or not _may_come_from_forking(failure):
        return step
    may_launch = history.has_served or history.launches < situation.policy.max_attempts
    alone = layout_of(situation.plan.launch).span < Span.PEERS
    if cause.outlook is Outlook.REPEATS and failure.served_seconds is None and may_launch and alone:
        step = Step("restart", situation.plan, cause, history=history)
    return replace(step, history=replace(step.history, unexplained=cause.id, starts_plainly=True))


def _may_come_from_forking(failure: Failure) -> bool:
    """A bad fork crashes or deadlocks while it starts. It is not killed or locked out by another."""
    cause = failure.cause
    by_another = is_found_by(cause, "ending:signal") or is_found_by(cause, "wait:lock")
    at_the_start = failure.served_seconds is None and not (by_another or cause.has(Mark.LASTING))
    is_unknown = cause.category is Category.UNKNOWN or cause.has(Mark.UNRECOGNISED)
    return is_unknown or (at_the_start and cause.category in (Category.CRASH, Category.HANG))


def _backoff(restarts_before: int) -> float:
    """Nothing the first time, then doubling from a second."""
    return min(_LONGEST_DELAY, 2.0 ** min(restarts_before - 1, 16)) if restarts_before else 0.0


def _refilled(history: History, served_seconds: float) -> History:
    restarts = 0 if served_seconds >= REFILL_SECONDS else history.restarts
    seen = frozenset() if served_seconds >= RECURRENCE_SECONDS else history.seen
    return replace(history, restarts=restarts, seen=seen)


def _judged(failure: Failure) -> Cause:
    """A command that has just served can serve again, whatever its last words were; clients can forge those."""
    if (
        failure.served_seconds is None
        or failure.cause.outlook is Outlook.DEVICE_LOST
        or failure.cause.has(Mark.LASTING)
    ):
        return failure.cause
    return replace(failure.cause, outlook=Outlook.MAY_PASS)


def _reason(failure: Failure) -> RestartReason:
    if failure.cause.category is Category.HANG:
        return "hang"
    return "start-failure" if failure.served_seconds is None else "crash"
