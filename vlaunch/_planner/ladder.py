"""Finding the next untried and permitted rung of a cause's ladder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from vlaunch._catalogue.fallbacks import FALLBACKS, Fallback, Kind
from vlaunch._command import changes_between
from vlaunch._planner import (
    backends,
    cache_type,
    draft,
    files,
    host_memory,
    kernels,
    layout,
    libraries,
    memory,
    named,
    removed,
    variables,
)
from vlaunch._planner.case import Case, first_choice, knowledge
from vlaunch._planner.edits import Edit, Option, edited, removals
from vlaunch._planner.pins import is_pinned
from vlaunch._planner.plan import Move, Plan
from vlaunch._planner.policy import Policy
from vlaunch._planner.second_tries import memory_levers, only_turns_off, pairs_with, removals_taken_back, turn_offs_with
from vlaunch._planner.switches import CONDITIONS, switch
from vlaunch._planner.verdicts import MEMORY, same_failure
from vlaunch._types.cause import Cause, Mark, Outlook, Phase
from vlaunch._types.change import Concession

_MODULES = (
    backends, cache_type, draft, files, host_memory, kernels, layout, libraries, memory, named, removed, variables,
)  # fmt: skip
# More than any ladder has. It bounds a run in which each failure names a new figure.
_MOST_USES = 8
# After so many, the backend is hardly what is at fault.
_BACKENDS_IN_A_ROW = 3
# So many single steps come before the rest is tried at once, however few attempts there are.
_LEAST_SINGLE_STEPS = 4


@dataclass(frozen=True)
class Rung:
    moves: tuple[Move, ...]
    pinned: str | None = None
    """The pinned name that rules it out."""
    needs_allow: str | None = None

    @property
    def is_open(self) -> bool:
        return not (self.pinned or self.needs_allow)

    @property
    def described(self) -> str:
        return ", ".join(str(change) for move in self.moves for change in move.concession.changes)


def rungs(now: Case) -> Iterator[Rung]:
    """Everything that could answer the cause from the plan's launch, best first.

    Attempts are few, so every lever gets one, then the memory levers get one together, before any gets a second.
    """
    plan, cause = now.plan, now.cause
    earlier = [move for move in plan.history if same_failure(move.cause, cause)]
    usable = _usable(now)
    # With no component to aim at, one backend of each kind is worth more than all of one kind.
    in_a_row = [item.id for item in usable if item.persistent and cause.values.get("component") != "unknown"]
    turns = {item.id: sum(move.fallback == item.id for move in earlier) for item in usable}
    turns |= {name: 0 for name in in_a_row if turns[name] < _BACKENDS_IN_A_ROW or not name.startswith("switch-")}
    removals_undone = removals_taken_back(plan, earlier)

    def alone(fallback: Fallback) -> Iterator[Rung]:
        moves = (_new_move(plan, cause, fallback, option) for option in options(fallback.id, now))
        yield from (judged(move, now.policy) for move in moves if move)
        if fallback.id.startswith("switch-"):
            for removal in removals_undone:
                yield from _once_it_is_gone(now, fallback, replace(removal, cause=cause, replaces=()))

    # What may pass has had one attempt as a plain restart.
    relaunches = len(earlier) + (cause.outlook is Outlook.MAY_PASS)
    is_last = relaunches >= max(_LEAST_SINGLE_STEPS, now.policy.max_attempts - 2)
    may_mix = is_last and cause.category not in MEMORY and cause.phase is not Phase.SERVING
    again = turn_offs_with(removals_undone, plan, earlier) if may_mix else []
    if may_mix:
        tried = {move.fallback for move in earlier}
        yield from _all_that_is_left(now, [item for item in usable if item.id not in tried], again)
    # Each flag that the error pointed at may be enough to cause it.
    yield from _together(now, [move for move in removals_undone if move.fallback == first_choice(move.cause)])
    for fallback in usable:
        if not turns[fallback.id]:
            yield from alone(fallback)
    yield from _together(now, memory_levers(plan, cause, [move for move in earlier if move.fallback in turns]))
    for fallback in sorted(usable, key=lambda item: turns[item.id]):
        if turns[fallback.id]:
            yield from alone(fallback)
    yield from _together(now, again)
    for pair in pairs_with(removals_undone, plan, earlier):
        yield from _together(now, pair)


def options(fallback: str, now: Case) -> Iterator[Option]:
    """The ways to apply a fallback, mildest first: from its data, or from the function that is named after it."""
    if FALLBACKS[fallback].sets:
        return (_with_orphans(option, now) for option in switch(FALLBACKS[fallback], now))
    name = fallback.replace("-", "_")
    module = next(item for item in _MODULES if hasattr(item, name))
    function: Callable[[Case], Iterator[Option]] = getattr(module, name)
    return (_with_orphans(option, now) for option in function(now))


def objections(refused: Sequence[Rung], policy: Policy) -> Iterator[str]:
    """What the user could change to let one of these rungs be tried."""
    if policy.frozen:
        yield from (f"pin=all rules out {rung.described}" for rung in refused[:1])
        return
    if pinned := list(dict.fromkeys(rung.pinned for rung in refused if rung.pinned)):
        yield f"{', '.join(pinned)} {'is' if len(pinned) == 1 else 'are'} pinned"
    if optional := dict.fromkeys(rung.needs_allow for rung in refused if rung.needs_allow and not rung.pinned):
        yield f"what is left needs --allow {','.join(optional)}"


def _usable(now: Case) -> list[Fallback]:
    plan, cause = now.plan, now.cause
    # A profile lengthens a ladder, and a cause that only one machine can cure has none on several.
    local = [name for name, fallback in FALLBACKS.items() if "one-machine" in fallback.needs]
    # A flag that is back can shorten the ladder, so the rungs that there were without it count too.
    without = (other for other in plan.causes if same_failure(other, cause) and not other.has(Mark.NAMED_FOR_A_FLAG))
    ladder = [name for each in (cause, *without) for name in each.fallbacks]
    own = [name for name in ladder if name not in local or CONDITIONS["one-machine"](now)]
    lengthened = any(name in FALLBACKS and not FALLBACKS[name].ends_the_ladder for name in own)
    names = (*own, *(now.policy.ladders.get(cause.category.value, ()) if lengthened else ()))
    in_force = {move.fallback for move in plan.moves}
    used = [move.fallback for move in plan.history]
    return [
        fallback
        for name in dict.fromkeys(names)
        if (fallback := FALLBACKS.get(name))
        and fallback.opposite not in in_force
        and name not in plan.refused
        and used.count(name) < _MOST_USES
        and not memory.hindrance(now, name)
    ]


def _together(now: Case, earlier: Sequence[Move]) -> Iterator[Rung]:
    moves = _renewed(now, earlier)
    if len(moves) > 1 and now.plan.with_moves(*moves).launch.digest not in now.plan.failed:
        yield Rung(tuple(moves))


def _renewed(now: Case, earlier: Sequence[Move]) -> list[Move]:
    """The policy is asked again, because a reload may have pinned something since."""
    return [replace(move, cause=now.cause, replaces=()) for move in earlier if judged(move, now.policy).is_open]


def _once_it_is_gone(now: Case, switch: Fallback, removal: Move) -> Iterator[Rung]:
    """The backends that only this flag rules out, such as those without an fp8 cache."""
    if not judged(removal, now.policy).is_open:
        return
    possible, bare = list(options(switch.id, now)), now.plan.with_moves(removal)
    for option in options(switch.id, replace(now, plan=bare)):
        if option not in possible and (move := _new_move(bare, now.cause, switch, option)):
            yield replace(judged(move, now.policy), moves=(removal, move))


def _all_that_is_left(now: Case, untried: Sequence[Fallback], again: Sequence[Move]) -> Iterator[Rung]:
    """For the last attempt: a slower server is worth more than none. Only what turns something off is combined."""
    renewed = _renewed(now, again)
    plan, fresh = now.plan.with_moves(*renewed), list[Move]()
    for fallback in untried:
        if only_turns_off(fallback):
            possible = (
                _new_move(plan, now.cause, fallback, item) for item in options(fallback.id, replace(now, plan=plan))
            )
            move = next(filter(None, possible), None)
            clashes = fallback.opposite in {other.fallback for other in (*renewed, *fresh)}
            if move and not clashes and not judged(move, now.policy).pinned:
                plan, fresh = plan.with_moves(move), [*fresh, move]
    moves = (*renewed, *fresh)
    if fresh and len(moves) > 1:
        yield Rung(moves)


def _new_move(plan: Plan, cause: Cause, fallback: Fallback, option: Option) -> Move | None:
    edits = tuple(edit for edit in option.edits if edit.changes(plan.launch))
    if not edits and not option.unseen:
        return None
    if any(edit.value is not None and {edit.name, f"{edit.path}={edit.value}"} & plan.refused for edit in edits):
        return None
    launch = edited(plan.launch, edits)
    concession = Concession(fallback.id, cause.id, option.unseen + changes_between(plan.launch, launch), option.cost)
    is_repeat = concession in plan.tried if option.unseen else launch.digest in plan.failed
    return None if is_repeat else Move(cause, edits, concession)


def _with_orphans(option: Option, now: Case) -> Option:
    """What vLLM refuses once a flag is removed or turned off goes in the same step."""
    leaving = (edit for edit in option.edits if edit.value is None or edit.value is False)
    gone = [edit.path for edit in leaving if edit.changes(now.launch)]
    orphans = [flag for parent in gone for flag in knowledge()["tuned-by"].get(parent, ())]
    if Edit("--enable-chunked-prefill", False) in option.edits and "--enable-chunked-prefill" in gone:
        orphans += memory.too_small_for_a_prompt(now)
    given = (flag for flag in orphans if now.command.has(flag) and flag not in gone)
    return replace(option, edits=option.edits + removals(given))


def judged(move: Move, policy: Policy) -> Rung:
    names = [*(edit.path for edit in move.edits), move.fallback]
    edited_names = {edit.name for edit in move.edits}
    names += (change.name for change in move.concession.changes if change.name not in edited_names)
    needs_allow = FALLBACKS[move.fallback].kind is Kind.NEEDS_ALLOW and move.fallback not in policy.allowed
    pinned = next((name for name in names if is_pinned(name, policy.pins)), None)
    return Rung((move,), pinned, move.fallback if needs_allow else None)
