"""A launch with the history of how it came to be, and the planner's answer."""

from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Literal

from packaging.version import Version

from vlaunch._command import Launch
from vlaunch._planner.edits import Edit, edited
from vlaunch._types.cause import Cause
from vlaunch._types.change import Change, Concession
from vlaunch._types.errors import Exit
from vlaunch._types.events import RestartReason
from vlaunch._types.memory import RememberedStep


@dataclass(frozen=True)
class Move:
    """One applied fallback, with the cause that it answered."""

    cause: Cause
    edits: tuple[Edit, ...]
    concession: Concession
    replaces: tuple["Move", ...] = ()
    """Earlier moves that are needless for as long as this one is in force."""

    @property
    def fallback(self) -> str:
        return self.concession.fallback

    def counted_from(self, earlier: "Move") -> "Move":
        starts = {change.name: change.from_ for change in earlier.concession.changes}
        changes = tuple(replace(item, from_=starts.get(item.name, item.from_)) for item in self.concession.changes)
        return replace(self, concession=replace(self.concession, changes=changes))


@dataclass(frozen=True)
class Plan:
    origin: Launch
    launch: Launch
    """The origin with every move in force."""
    command_known: bool = True
    environment_known: bool = True
    moves: tuple[Move, ...] = ()
    history: tuple[Move, ...] = ()
    """Every move ever made, in force or not."""
    causes: tuple[Cause, ...] = ()
    """The failures that led to a move or took one back."""
    failed: frozenset[str] = frozenset()
    """Digests of the launches that failed."""
    refused: frozenset[str] = frozenset()
    """Flags and `flag=value` pairs of ours that vLLM rejected, and ids of fallbacks that did harm."""

    @classmethod
    def start(cls, launch: Launch, command_known: bool = True, environment_known: bool | None = None) -> "Plan":
        """Where a part is not known, the real launch may hold more than `launch` shows."""
        return cls(launch, launch, command_known, command_known if environment_known is None else environment_known)

    @property
    def net_moves(self) -> tuple[Move, ...]:
        """Where a fallback has moved the same settings again, one move: only its last cost is still true."""
        net: dict[object, Move] = {}
        for move in self.moves:
            key = (move.fallback, *(edit.path for edit in move.edits)) if move.edits else move.concession
            earlier = net.pop(key, None)
            net[key] = move.counted_from(earlier) if earlier else move
        return tuple(net.values())

    @property
    def in_force(self) -> tuple[Concession, ...]:
        return tuple(move.concession for move in self.net_moves)

    @property
    def tried(self) -> tuple[Concession, ...]:
        return tuple(move.concession for move in self.history)

    def cause_after(self, move: Move) -> Cause | None:
        """What ended the first launch that had the move."""
        return next((after for before, after in pairwise(self.causes) if before is move.cause), None)

    def read_by(self, version: Version | None) -> "Plan":
        origin, launch = (item.with_command(item.command.for_version(version)) for item in (self.origin, self.launch))
        return replace(self, origin=origin, launch=launch)

    def with_moves(self, *moves: Move) -> "Plan":
        launch = edited(self.launch, (edit for move in moves for edit in move.edits))
        return replace(self, launch=launch, moves=(*self.moves, *moves), history=(*self.history, *moves))

    def without(self, *dropped: Move) -> "Plan":
        standing = ((move.replaces if any(move is other for other in dropped) else (move,)) for move in self.moves)
        moves = tuple(chain.from_iterable(standing))
        return replace(self, moves=moves, launch=edited(self.origin, (edit for move in moves for edit in move.edits)))


@dataclass(frozen=True)
class History:
    """What a run has been through, apart from its fallbacks."""

    steps: tuple[RememberedStep, ...] = ()
    """The causes that led from the user's command to the plan."""
    launches: int = 0
    restarts: int = 0
    has_served: bool = False
    seen: frozenset[str] = frozenset()
    """Ids of the causes that have ended a launch."""
    futile: tuple[str, ...] = ()
    """The causes that have ended this same command before its first readiness."""
    from_memory: bool = False
    """The plan is a remembered launch that has not been ready in this run."""
    failed_memory: tuple[str, Cause] | None = None
    """The digest of a remembered launch that failed, and why. It is not made again."""
    unexplained: str | None = None
    """The id of the cause that put fast start under suspicion. That happens once in a run."""
    starts_plainly: bool = False

    @property
    def causes(self) -> list[Cause]:
        return [cause for step in self.steps for cause in step.causes]

    def led_by(self, causes: tuple[Cause, ...], preflight: bool) -> "History":
        return replace(self, steps=(*self.steps, RememberedStep(causes, preflight)), from_memory=False)


@dataclass(frozen=True)
class Step:
    action: Literal["launch", "fallback", "restart", "stop"]
    plan: Plan
    """To go on with, after a restart too: that may take back a fallback that did not help."""
    cause: Cause | None
    """The cause to report: the original one where the latest failure was a fallback's own doing."""
    applied: tuple[Concession, ...] = ()
    taken_back: tuple[Concession, ...] = ()
    changes: tuple[Change, ...] = ()
    """From the launch that failed to the next."""
    reason: str = ""
    """Why it stops, or launches in spite of a finding."""
    status: Exit = Exit.OK
    history: History = field(default_factory=History)
    restart: RestartReason | None = None
    """None for a further attempt at the first start, which is neither a restart nor delayed."""
    backoff: float = 0.0

    @property
    def changed(self) -> bool:
        return self.action == "fallback" or bool(self.taken_back)

    def delay(self, chance: float) -> float:
        """Seconds to wait first. `chance`, in [0, 1), spreads replicas that failed together."""
        return self.backoff * (1 + chance) / 2
