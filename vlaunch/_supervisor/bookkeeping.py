"""What the loop takes from the state folder, and what it leaves there."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread

from vlaunch._attempt.stop_requests import StopRequests
from vlaunch._command.own_lines import own_lines
from vlaunch._planner import Situation, memory_of, replayed
from vlaunch._preparation import inventory_of
from vlaunch._state import Journal
from vlaunch._supervisor.configuration import Configuration
from vlaunch._supervisor.signals import unless_stopped
from vlaunch._types.events import Compared, Emit, FellBack, Notice

_RECALL_PATIENCE = 5.0


async def resumed(situation: Situation, journal: Journal, emit: Emit, stop: StopRequests) -> Situation:
    """Where an earlier run of this command ended up, if that still holds."""
    recalled = None
    with anyio.move_on_after(_RECALL_PATIENCE):
        recalled = await unless_stopped(stop, journal.recall)
    if recalled:
        memory, cache = recalled
        with suppress(Exception):  # the stored causes are outside input
            if earlier := replayed(_compiling_in(cache, situation), memory):
                if memory.steps:
                    emit(FellBack(earlier.plan.in_force, (), earlier.plan.in_force, "memory"))
                return earlier
        emit(Notice("info", "the remembered launch no longer fits the settings or the model: dropped"))
        journal.remember(None)
    return afresh(situation, journal)


def afresh(situation: Situation, journal: Journal) -> Situation:
    return _compiling_in(journal.new_cache(), situation)


def remember(situation: Situation, journal: Journal, worked: bool) -> None:
    journal.remember(memory_of(situation, worked), situation.policy.scratch_dir)


def note_service(serving: Configuration, journal: Journal) -> None:
    plan = serving.situation.plan
    remember(serving.situation, journal, worked=True)
    journal.served(partial(inventory_of, serving.situation), serving.settings.name)
    concessions = [(move.concession, move.cause) for move in plan.net_moves]
    journal.concede(concessions, own_lines(serving.asked.command, plan.origin, plan.launch))


async def compared(failed: Configuration, journal: Journal) -> Compared:
    compare = partial(journal.compare, partial(inventory_of, failed.situation), failed.settings.name)
    return Compared(await anyio.to_thread.run_sync(compare))


def _compiling_in(cache: Path, situation: Situation) -> Situation:
    return replace(situation, policy=replace(situation.policy, scratch_dir=cache))
