"""The moves that were no cure alone, but may be part of one."""

from collections.abc import Iterator, Sequence

from vlaunch._catalogue.fallbacks import FALLBACKS, Fallback, Kind
from vlaunch._planner.plan import Move, Plan
from vlaunch._planner.verdicts import MEMORY, freed_nothing
from vlaunch._types.cause import Cause, Mark

# Each frees some memory, so together they can cure what none cures alone.
_ADDING_UP = ("raise-memory-share", "lower-memory-share", "fewer-batched-tokens", "fewer-sequences", "eager-mode")


def memory_levers(plan: Plan, cause: Cause, earlier: Sequence[Move]) -> list[Move]:
    """The first try of each, but for those that the log shows to have freed nothing.

    Where vLLM names a length, those that help stay anyway.
    """
    if cause.category not in MEMORY or "fit_length" in cause.values:
        return []
    moves: list[Move] = []
    for move in earlier:
        settled = {other.fallback for other in (*plan.moves, *moves)}
        may_help = move.fallback in _ADDING_UP and not freed_nothing(plan, move, earlier[0].cause)
        if may_help and not {move.fallback, FALLBACKS[move.fallback].opposite} & settled:
            moves.append(move)
    return moves


def removals_taken_back(plan: Plan, earlier: Sequence[Move]) -> list[Move]:
    """Where a flag had a part in the diagnosis, the first removal of each flag that is in the launch again."""
    first: dict[frozenset[str], Move] = {}
    for move in earlier:
        is_undone = all(edit.value is None and edit.changes(plan.launch) for edit in move.edits)
        if move.cause.has(Mark.NAMED_FOR_A_FLAG) and is_undone and _may_return(move, plan):
            first.setdefault(frozenset(edit.path for edit in move.edits), move)
    return list(first.values())


def pairs_with(removals: Sequence[Move], plan: Plan, earlier: Sequence[Move]) -> Iterator[tuple[Move, Move]]:
    """Each of these removals with each other move that was no cure, in the order in which they were tried."""
    for move in earlier:
        paths = {edit.path for edit in move.edits}
        apart = (removal for removal in removals if paths.isdisjoint(edit.path for edit in removal.edits))
        yield from ((removal, move) for removal in apart if _may_return(move, plan))


def turn_offs_with(removals: Sequence[Move], plan: Plan, earlier: Sequence[Move]) -> list[Move]:
    """These removals, and the first try of all else that was turned off only while their flags were there."""
    moves: list[Move] = []
    for move in (*removals, *earlier):
        fallback = FALLBACKS[move.fallback]
        paths = {edit.path for other in moves for edit in other.edits}
        clashes = any(edit.path in paths for edit in move.edits) or fallback.opposite in {m.fallback for m in moves}
        if only_turns_off(fallback) and _may_return(move, plan) and not clashes:
            moves.append(move)
    return moves if any(move in removals for move in moves) else []


def only_turns_off(fallback: Fallback) -> bool:
    """It costs only speed, and can go with any other that does."""
    return fallback.kind is Kind.SAME_ANSWERS and not (fallback.persistent or fallback.never_combined)


def _may_return(move: Move, plan: Plan) -> bool:
    return any(edit.changes(plan.launch) for edit in move.edits) and move.fallback not in plan.refused
