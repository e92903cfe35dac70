"""What vlaunch tells people about each event, as plain lines. Pure."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from vlaunch._logs import only_announces
from vlaunch._logs.validation import is_about_a_field, without_echo
from vlaunch._types import events
from vlaunch._types.cause import Cause, Phase
from vlaunch._types.change import Change, Concession
from vlaunch._types.errors import Exit
from vlaunch._types.inventory import Drift
from vlaunch._types.status import State, Status

Tone = Literal["step", "progress", "good", "warning", "error", "detail", "path", "lead-in", "command"]

_MOST_CHARACTERS = 320
_REASONS = re.compile(r"(?<=\. )(?:Unsupported r|R)easons?: ")
_MOST_CHANGES = 10
_DOING = {
    Phase.IMPORTING: "importing vLLM",
    Phase.CONFIGURING: "reading the configuration",
    Phase.STARTING_ENGINE: "starting the engine",
    Phase.LOADING: "loading weights",
    Phase.PROFILING: "measuring memory",
    Phase.COMPILING: "compiling",
    Phase.WARMING_UP: "warming up",
    Phase.CAPTURING: "capturing graphs",
    Phase.STARTING_API: "starting the API server",
    Phase.SERVING: "serving",
}
_ORIGINS = {"preflight": "changing before launch", "failure": "falling back", "memory": "changing as remembered"}
_RELOADS = {
    "checking": "reloading: reading and checking the configuration",
    "replacing": "reloading: replacing vLLM once running requests finish",
    "rolling-back": "the new launch cannot serve; bringing back the one that did",
    "reloaded": "reloaded",
    "unchanged": "nothing has changed for vLLM, so it is left as it is",
    "refused": "not reloaded, and vLLM was not touched",
    "rolled-back": "not reloaded; the earlier launch serves again",
}
_MEANINGS = {Exit.TRY_LATER: ": a later try may work", Exit.NEEDS_A_PERSON: ": something must change first"}


@dataclass(frozen=True)
class Line:
    tone: Tone
    text: str
    label: str = ""

    def __str__(self) -> str:
        return f"{self.label}: {self.text}" if self.label else self.text


def narrate(event: events.Event, before: Status, status: Status) -> Iterator[Line]:
    match event:
        case events.Configured():
            yield from _configured(event)
        case events.Notice(level, message):
            yield Line("warning", f"warning: {message}") if level == "warning" else Line("step", message)
        case events.Found(finding) if finding.severity == "fatal":
            yield Line("error", f"would fail: {named(finding.cause)}")
        case events.Found(finding):
            yield Line("warning", f"warning: {named(finding.cause)}")
            yield from _details("evidence", [item.text for item in finding.cause.evidence])
            yield from _details("to do", [finding.cause.advice])
        case events.FellBack():
            yield from _fell_back(event)
        case events.Launched(attempt, pid):
            yield Line("step", f"attempt {attempt}: started vLLM, pid {pid}")
        case events.PhaseReached() if status.phase is not before.phase:
            yield Line("progress", f"{activity(status)} ({duration(status.now - status.launched_at)})")
        case events.Ready() if status.ready:
            yield from _ready(status)
        case events.HealthChanged() if status.ready is not before.ready:
            yield Line("good", "vLLM answers again") if status.ready else Line("warning", "vLLM stopped answering")
        case events.Failed(cause, while_serving):
            when = "while serving" if while_serving else f"after {duration(status.now - status.launched_at)}"
            yield Line("error", f"attempt {status.attempt} failed {when}: {named(cause)}")
        case events.Compared() if status.drift != before.drift:
            yield from _changed(status.drift)
        case events.Restarting(_, delay):
            yield Line("step", f"restarting in {duration(delay)}" if delay else "restarting")
        case events.Reloading(stage, changes):
            yield Line("warning" if stage == "rolling-back" else "step", _RELOADS[stage])
            yield from (Line("detail", str(change)) for change in changes)
        case events.Reloaded(result, failure):
            yield from verdict(_RELOADS[result], failure) if failure else [Line("good", _RELOADS[result])]
        case events.Stopping(draining):
            yield Line("step", "stopping once running requests finish" if draining else "stopping")
        case events.Finished():
            yield from report(event, status)


def grounds(status: Status) -> Iterator[Line]:
    """What backs the last failure. Told once vlaunch goes on; if it gives up instead, the report tells it."""
    if failure := status.last_failure:
        yield from _evidence(failure.cause)
        if failure.log_path:
            yield Line("path", failure.log_path, "log")


def report(event: events.Finished, status: Status) -> Iterator[Line]:
    if event.status is Exit.OK:
        yield Line("step", "stopped")
        return
    launches = {0: "without launching", 1: "after 1 attempt"}.get(status.launches, f"after {status.launches} attempts")
    yield from verdict(f"gave up {launches}", event, status.drift)
    if status.last_failure and status.last_failure.log_path:
        yield Line("path", status.last_failure.log_path, "log")


def verdict(headline: str, event: events.Finished, drift: Drift | None = None) -> Iterator[Line]:
    yield Line("error", f"{headline} (exit {event.status.value}{_MEANINGS.get(event.status, '')})")
    if event.cause:
        yield Line("detail", named(event.cause), "cause")
        yield from _evidence(event.cause)
    yield from _changed(drift)
    yield from _details("tried", [", ".join(dict.fromkeys(item.fallback for item in event.tried))])
    yield from _details("why stop", [event.reason])
    yield from _details("to do", [event.cause.advice] if event.cause else [])


def activity(status: Status) -> str:
    """What is going on, in a few words that change only with an event."""
    if status.ready:
        given_up = "; ".join(concession.cost for concession in _costly(status))
        return "serving" + (f" on {status.url}" if status.url else "") + (f"; cost: {given_up}" if given_up else "")
    if status.state is State.FAILED and status.outcome:
        return f"gave up: {named(status.outcome.cause) if status.outcome.cause else status.outcome.reason}"
    if status.ending:
        return status.state.value
    if status.state is State.UNHEALTHY:
        return "vLLM is not answering"
    if status.phase:
        return f"attempt {status.attempt}: {_DOING[status.phase]}"
    if status.reloading:
        return "reloading"
    return "waiting to launch again" if status.launches else "preparing"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _configured(event: events.Configured) -> Iterator[Line]:
    vllm = f"vLLM {event.vllm_version or '(version unknown)'}" + (f" on {event.platform}" if event.platform else "")
    yield Line("step", f"{vllm}, profile {event.profile}" + (", observing only" if event.observe else ""))
    yield from (Line("detail", str(change)) for change in event.profile_changes)
    if event.listening_on:
        yield Line("step", f"metrics and probes on {event.listening_on}")


def _changed(drift: Drift | None) -> Iterator[Line]:
    if drift:
        texts = [shortened(str(change)) for change in drift.changes]
        if len(texts) > _MOST_CHANGES + 1:
            texts[_MOST_CHANGES:] = [f"and {len(texts) - _MOST_CHANGES} more, which `vlaunch history` lists"]
        yield Line("detail", f"when started on {drift.since:%Y-%m-%d at %H:%M}", "worked")
        yield from _details("changed", texts)


def _fell_back(event: events.FellBack) -> Iterator[Line]:
    for concession in event.taken_back:
        yield Line("step", f"taking back {concession.fallback}")
        for change in concession.changes:
            yield Line("detail", str(Change(change.name, change.to, change.from_)))
    for concession in event.applied:
        yield Line("warning", f"{_ORIGINS[event.origin]}: {concession.fallback}")
        yield from (Line("detail", str(change)) for change in concession.changes)


def _ready(status: Status) -> Iterator[Line]:
    if status.time_to_recover is None:
        headline = f"ready after {duration(status.time_to_ready or 0)}"
    else:
        headline = f"ready again after {duration(status.time_to_recover)}"
    yield Line("good", headline + (f" on {status.url}" if status.url else ""))
    asked, served = status.requested_length, status.effective_length
    if asked and served and served < asked:
        yield Line("detail", f"{served} tokens, of {asked} requested", "context")
    yield from _details("cost", (f"{item.cost} [{item.fallback}]" for item in _costly(status)))
    if status.command and (status.in_force or (status.setup and status.setup.profile_changes)):
        yield Line("lead-in", "the plain command that does the same:")
        yield Line("command", status.command)


def _costly(status: Status) -> Iterable[Concession]:
    return {(item.fallback, item.cost): item for item in status.in_force if item.cost}.values()


def named(cause: Cause) -> str:
    return f"{cause.summary} [{cause.id}]"


def shortened(text: str) -> str:
    """Cut after a sentence where one ends late enough: vLLM's messages state the facts first, then long hints."""
    text = without_echo(text)
    # Why each backend was refused comes last, behind every setting or candidate that there is.
    if len(text) > _MOST_CHARACTERS and (reasons := _REASONS.search(text, _MOST_CHARACTERS // 2)):
        return f"{text[: _MOST_CHARACTERS // 2]} … {_cut(text[reasons.start() :])}"
    return _cut(text)


def _cut(text: str) -> str:
    if len(text) <= _MOST_CHARACTERS:
        return text
    sentence_end = text.rfind(". ", _MOST_CHARACTERS // 2, _MOST_CHARACTERS) + 1
    return f"{text[: sentence_end or _MOST_CHARACTERS]} …"


def _evidence(cause: Cause) -> Iterator[Line]:
    texts = [item.text for item in cause.evidence]
    return _details("evidence", map(shortened, texts[: 2 if len(texts) > 1 and _needs_the_next(texts[0]) else 1]))


def _needs_the_next(text: str) -> bool:
    """PyTorch gives its reason after a comma."""
    return only_announces(text) or text.endswith(",") or is_about_a_field(text)


def _details(label: str, texts: Iterable[str]) -> Iterator[Line]:
    return (Line("detail", text, label) for text in texts if text)
