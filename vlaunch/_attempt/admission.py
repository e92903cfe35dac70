"""The last checks on a server that listens, before it is called ready: does it answer, and is it sound?"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import anyio

from vlaunch._attempt.hangs import COMPUTING_ALLOWANCE, Canary
from vlaunch._attempt.probes import Probes
from vlaunch._attempt.running import Running
from vlaunch._attempt.stop_requests import first_of
from vlaunch._diagnosis import Ending
from vlaunch._types.cause import Cause, Evidence

_Answer = TypeVar("_Answer")
_TRIES = 3
_PAUSE = 1.0
_PAUSE_WHEN_OBSERVING = 4.0
# Such a server wants requests of its own kind, so an error over ours says nothing against it.
_SPECIAL_PURPOSE = (
    "--omni",
    "--kv-transfer-config",
    "--ec-transfer-config",
    "--mm-encoder-only",
    "--io-processor-plugin",
    "--skip-tokenizer-init",
    "--tokens-only",
)
# vLLM starts whatever these flags hold. A wrong one fails every chat, and no completion.
_FOR_CHATS = ("--chat-template", "--default-chat-template-kwargs", "--reasoning-parser", "--tool-call-parser")


async def first_answer(running: Running) -> Ending | None:
    """None once a real request has been answered, ours or a client's, or where we cannot send one."""
    probes, patience, failures = running.probes, running.settings.hang_timeout * COMPUTING_ALLOWANCE, 0
    special = any(map(running.command.has, _SPECIAL_PURPOSE))
    while True:
        verdict = await _unless_busy(probes, partial(_ask, probes, patience))
        if verdict is Canary.PASSED and not (special or running.settings.observe):
            verdict = await _after_a_chat(running, patience)
        if verdict not in (Canary.FAILED, Canary.UNANSWERED) or (verdict is Canary.FAILED and special):
            return None
        failures += verdict is Canary.FAILED
        before = await probes.vitals()
        await anyio.sleep(_PAUSE if failures <= _TRIES else _PAUSE_WHEN_OBSERVING)
        if before and (after := await probes.vitals()) and after.counters != before.counters:
            return None  # it fails our requests, but not its clients'
        ending = Ending(failed_request=probes.last_error)
        if failures == _TRIES and verdict is Canary.FAILED and running.ends_on(ending, while_serving=False):
            return ending


async def _after_a_chat(running: Running, patience: float) -> Canary | None:
    """The verdict on a server that has passed its canary. It stays sound if it only refuses our chat."""
    probes, given = running.probes, [flag for flag in _FOR_CHATS if running.command.has(flag)]
    if not (given and (refusal := await _unless_busy(probes, probes.chat_refusal))):
        return Canary.PASSED
    # The refusal may be that of an engine that has died.
    verdict = await _unless_busy(probes, partial(_ask, probes, patience))
    if verdict in (Canary.PASSED, None):
        running.warn_once(f"vLLM serves, but with {' and '.join(given)} it refuses a plain chat: {refusal}")
    return verdict


async def _unless_busy(probes: Probes, question: Callable[[], Awaitable[_Answer]]) -> _Answer | None:
    return await first_of(question, partial(_until_the_engine_steps, probes))


async def _ask(probes: Probes, patience: float) -> Canary:
    return await probes.resting(patience) or await probes.canary(patience)


async def _until_the_engine_steps(probes: Probes) -> None:
    """As it does for a queue of clients ahead of us."""
    readings: set[tuple[float, ...]] = set()
    while len(readings) < 2:
        await anyio.sleep(_PAUSE)
        if vitals := await probes.vitals():
            readings.add(vitals.counters)


def effective_length(running: Running) -> int | None:
    given = running.command.integer("--max-model-len")
    return running.probes.max_length or running.output.signs.fitted_length or (given if given and given > 0 else None)


async def objection(running: Running, probed: bool) -> Cause | None:
    spec, catalogue = running.spec, running.catalogue
    if spec.length_bounds and (length := effective_length(running)):
        floor, requested = spec.length_bounds
        fact = (Evidence(f"vLLM fitted the context to {length} tokens"),)
        if length < floor:
            return catalogue.cause("admission:below-floor", evidence=fact, fit_length=str(length), floor=str(floor))
        if requested and length > requested:
            return catalogue.cause("admission:above-request", evidence=fact, fit_length=str(requested))
    judged = probed and spec.check_output and running.command.get("--load-format") != "dummy"
    if judged and (sample := await running.probes.degenerate_sample()) is not None:
        fact = (Evidence(f"a short test generation gave {sample[:60]!r}"),)
        return catalogue.cause("admission:nonsense", evidence=fact, sample=sample[:60])
    return None
