"""The answer to a cause, whatever is left of the budgets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from vlaunch._catalogue import is_found_by
from vlaunch._catalogue.fallbacks import FALLBACKS
from vlaunch._command import changes_between
from vlaunch._facts import Facts, Span, layout_of
from vlaunch._planner.case import LENGTH, Case, is_an_outage, requested_length
from vlaunch._planner.edits import Edit
from vlaunch._planner.ladder import Rung, judged, objections, rungs
from vlaunch._planner.memory import hindrance
from vlaunch._planner.named import quoted_settings
from vlaunch._planner.plan import Move, Plan, Step
from vlaunch._planner.policy import Policy
from vlaunch._planner.removed import untranslatable
from vlaunch._planner.variables import left_to_a_person
from vlaunch._planner.verdicts import culprit, outlived_moves, rejected_words, same_failure, undoing, useless_moves
from vlaunch._types.cause import Cause, Outlook
from vlaunch._types.errors import Exit

_AUTO = Edit(LENGTH, "auto")


def next_step(plan: Plan, cause: Cause, policy: Policy, facts: Facts, recurring: bool = False) -> Step:
    """`recurring`: this cause has ended a launch before."""
    plan = _held_to(policy, plan.read_by(facts.release.number))
    if cause.outlook is Outlook.DEVICE_LOST:
        return _stop(plan, cause, "the device must be reset before a relaunch can work")
    if cause.outlook is Outlook.MAY_PASS and not (recurring or is_an_outage(cause)):
        step = Step("restart", plan, cause)
    elif is_found_by(cause, "admission:above-request") and length_bounds(plan, policy):
        step = _back_to_the_request(plan, cause)
    else:
        step = _answer(plan, cause, policy, facts)
    return _for_the_group(plan, step, policy)


def step_for_findings(plan: Plan, fatal: Sequence[Cause], policy: Policy, facts: Facts) -> Step:
    """One step that cures every fatal finding, or stops at the first without a cure."""
    # A number is better than `auto`, and `auto` is held to the model's maximum only once that is known.
    causes = sorted(fatal, key=lambda cause: "lower-context" in cause.fallbacks and "fit_length" not in cause.values)
    current = plan
    for cause in causes:
        fresh = _only_in(current, plan)
        if any(_cures_too(move, cause) for move in fresh):
            continue
        if "setting" in cause.values and layout_of(current.launch) != layout_of(plan.launch):
            continue  # It may suit the new layout, and the next round of preflight will tell.
        step = _answer(current, cause, policy, facts, unlaunched=fresh)
        if step.action != "fallback":
            return _stop(plan, step.cause, step.reason or "nothing that vlaunch may change can cure it")
        current = step.plan
    return _for_the_group(plan, step_between(plan, current, causes[0]), policy)


def length_bounds(plan: Plan, policy: Policy) -> tuple[int, int | None] | None:
    """The least and the most that the fitted length may be, while our own `auto` is in force."""
    if plan.launch.command.get(LENGTH) != "auto" or not any(_AUTO in move.edits for move in plan.moves):
        return None
    requested = requested_length(plan)
    return policy.floor(requested), requested


def needs_output_check(plan: Plan) -> bool:
    """Whether a fallback in force changed a backend, a kernel or a number format."""
    return any(FALLBACKS[move.fallback].changes_numerics for move in plan.moves)


def _answer(plan: Plan, cause: Cause, policy: Policy, facts: Facts, unlaunched: Sequence[Move] = ()) -> Step:
    known = replace(plan, failed=plan.failed | {plan.launch.digest}, causes=(*plan.causes, cause)[-64:])
    # A move that no launch has had yet can neither have failed nor have done harm.
    if not unlaunched:
        known = known.without(*useless_moves(plan, cause))
    guilty = None if unlaunched else culprit(known, cause)
    routes = [(known, cause)]
    if guilty:
        fallback = FALLBACKS[guilty.fallback]
        may_go_on = fallback.persistent and fallback.opposite not in cause.fallbacks
        harmful = set() if may_go_on else {guilty.fallback, *undoing(guilty)}
        known = replace(known, refused=known.refused | rejected_words(guilty, cause) | harmful)
        # The original cause goes on without the move; failing that, the new one may have a cure of its own.
        routes = [(known.without(guilty), guilty.cause), (known, cause)]
        if is_an_outage(guilty.cause):
            del routes[1]  # Nothing lasting is given up for what an outage keeps from us.
    ruled_out: list[Rung] = []
    for base, answered in routes:
        for rung in rungs(Case(base, answered, policy, facts)):
            if rung.is_open and not policy.frozen:
                return step_between(plan, _climbed(base, rung), answered)
            ruled_out.append(rung)
    base, original = routes[0]
    if original.outlook is Outlook.MAY_PASS:
        return replace(step_between(plan, base, original), action="restart")
    reasons = [*_obstacles(Case(base, original, policy, facts)), *objections(ruled_out, policy)]
    if guilty:
        reasons.insert(0, f"{guilty.fallback} led to another failure ({cause.summary.rstrip('.')})")
    reasons = reasons or [_nothing_left(plan, original), *quoted_settings(Case(base, original, policy, facts))]
    return _stop(plan, original, "; ".join(reasons))


def _climbed(plan: Plan, rung: Rung) -> Plan:
    after = plan.with_moves(*rung.moves)
    if len(rung.moves) > 1:
        return after  # Any of them may be the cure, so none shows that an earlier move is needless.
    outlived = outlived_moves(plan, after)
    leaner = plan.without(*outlived).with_moves(replace(rung.moves[0], replaces=outlived))
    return after if leaner.launch.digest in plan.failed else leaner


def _held_to(policy: Policy, plan: Plan) -> Plan:
    """A move that is out of force cannot return once a reload has pinned what it changes."""

    def held(move: Move) -> Move:
        allowed = tuple(other for other in move.replaces if judged(other, policy).is_open)
        return move if allowed == move.replaces else replace(move, replaces=allowed)

    return replace(plan, moves=tuple(map(held, plan.moves)))


def _back_to_the_request(plan: Plan, cause: Cause) -> Step:
    """vLLM has just shown that the user's own length fits."""
    requested = requested_length(plan) or 0
    lowered = [
        move
        for move in plan.moves
        if move.fallback == "lower-context" and not any(edit.value == requested for edit in move.edits)
    ]
    return step_between(plan, replace(plan.without(*lowered), failed=plan.failed | {plan.launch.digest}), cause)


def _for_the_group(plan: Plan, step: Step, policy: Policy) -> Step:
    if step.action == "stop" or policy.for_a_group or layout_of(plan.launch).span < Span.PEERS:
        return step
    if step.changes:
        reason = f"this node must agree with its peers, so change on every node: {', '.join(map(str, step.changes))}"
    else:
        reason = "this node cannot rejoin its peers alone, so restart every node"
    return _stop(plan, step.cause, reason)


def _cures_too(move: Move, cause: Cause) -> bool:
    if "setting" in cause.values:
        return Edit(cause.values["setting"], None) in move.edits
    alike = all(move.cause.values.get(key) == cause.values.get(key) for key in ("fit_length", "flags", "variable"))
    return alike and move.fallback in cause.fallbacks


def step_between(before: Plan, after: Plan, cause: Cause | None) -> Step:
    new, old = ([move.concession for move in _only_in(*plans)] for plans in ((after, before), (before, after)))
    # What comes back at once, in the company of other moves, has never left.
    applied, taken_back = tuple(item for item in new if item not in old), tuple(item for item in old if item not in new)
    changes = changes_between(before.launch, after.launch)
    if not (before.command_known and before.environment_known):
        seen = {change.name for change in changes}
        changes += tuple(change for item in applied for change in item.changes if change.name not in seen)
    return Step("fallback", after, cause, applied, taken_back, changes)


def _only_in(plan: Plan, other: Plan) -> tuple[Move, ...]:
    return tuple(move for move in plan.moves if not any(move is known for known in other.moves))


def _stop(plan: Plan, cause: Cause | None, reason: str) -> Step:
    return Step("stop", plan, cause, reason=reason, status=exit_status(cause))


def exit_status(cause: Cause | None) -> Exit:
    return Exit.NEEDS_A_PERSON if cause and cause.outlook is Outlook.REPEATS else Exit.TRY_LATER


def _obstacles(now: Case) -> Iterator[str]:
    fit = now.count("fit_length") or now.count("fit_at_most")
    if fit and fit < now.floor:
        yield f"only {fit} tokens fit, below the floor of {now.floor} (--min-model-len)"
    if "translate-removed-flags" in now.cause.fallbacks:
        yield from untranslatable(now)
    yield from left_to_a_person(now)
    yield from dict.fromkeys(filter(None, (hindrance(now, fallback) for fallback in now.cause.fallbacks)))


def _nothing_left(plan: Plan, cause: Cause) -> str:
    if any(move.cause.id == cause.id or same_failure(move.cause, cause) for move in plan.history):
        return "every fallback for this cause has been tried"
    return "no fallback applies to this command" if cause.fallbacks else "no fallback can cure this"
