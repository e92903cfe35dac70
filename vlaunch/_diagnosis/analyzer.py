"""Reads vLLM's output as it comes, and says at any moment how the launch stands."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from vlaunch._catalogue.catalogue import Catalogue
from vlaunch._catalogue.pattern import Text
from vlaunch._catalogue.signature import Role, Trait
from vlaunch._command import Command
from vlaunch._diagnosis.ending import Ending, read_ending
from vlaunch._diagnosis.matching import (
    Match,
    is_a_bare_message,
    is_unfinished,
    match_complaint,
    match_incident,
    quote,
    scene_of,
    with_logged_cache,
)
from vlaunch._diagnosis.root_cause import cause_of, rank_matches, states_cause
from vlaunch._diagnosis.stacks import awaited
from vlaunch._diagnosis.standstill import last_wait
from vlaunch._diagnosis.transcript import Incident, Transcript
from vlaunch._types.cause import Cause, Evidence, Phase

_V0_FRAMES = ("/engine/multiprocessing/", "vllm/worker/worker.py", "vllm/worker/model_runner.py")
_LAST_LINES = 30
_MESSAGE_LINES = 8


class Analyzer:
    def __init__(
        self, catalogue: Catalogue, command: Command | None = None, serving: bool = False, on_trial: bool = False
    ) -> None:
        """`serving` says that the text is the tail of a server that listened; `on_trial`, that it never answered."""
        self._catalogue = catalogue
        self._command = command
        self._scene = scene_of(command)
        self._transcript = Transcript(serving=serving, on_trial=on_trial, alarms=catalogue.users_openings)
        self._matches: dict[tuple[Incident, int, Phase | None], Match | None] = {}

    def feed(self, data: bytes, stream: int = 1) -> None:
        self._transcript.feed(data, stream)

    def at_line(self, number: int) -> None:
        """The next line fed has this number."""
        self._transcript.skip_to(number)

    @property
    def phase(self) -> Phase:
        return self._transcript.phase or Phase.IMPORTING

    @property
    def doomed(self) -> bool:
        """Start-up can no longer succeed. Only vLLM's own fatal messages prove that; no signature does."""
        return self._transcript.failed and self.phase is not Phase.SERVING

    @property
    def explained(self) -> bool:
        """Doomed, and the line that states the cause has been read."""
        if not self.doomed:
            return False
        matches = self._matched(self._transcript)
        # An earlier error, not known to be the fatal one, is no reason to stop reading.
        if not any(_is_a_whole_failure(match) for match in matches):
            return False
        ranked = rank_matches(matches, self._transcript, ended=True)
        return bool(ranked) and states_cause(ranked[0])

    @property
    def fitted_length(self) -> int | None:
        length = self._transcript.facts.get("fitted_length", "")
        return int(length) if length.isdecimal() else None

    def cause(self, ending: Ending | None = None) -> Cause | None:
        """Never None with an ending. Without one, None when nothing fatal is in the log."""
        transcript = self._transcript.finished()
        hung = ending is not None and ending.stalled_seconds is not None
        ranked = rank_matches(self._matched(transcript), transcript, ended=ending is not None, hung=hung)
        if not (ranked and states_cause(ranked[0])) and (words := self._last_words(transcript, ranked, ending)):
            ranked = [words, *ranked]
        logged = cause_of(ranked, self._facts(transcript), transcript, self._catalogue) if ranked else None
        if ending is None:
            return logged or self._open_wait(transcript)
        detector, fact = read_ending(ending)
        if detector == "ending:exit" and not logged and (wait := self._open_wait(transcript)):
            return wait
        if logged and Trait.PRESUMES_OOM in ranked[0].signature.traits and ending.oom_killed is False:
            return self._unstated("ending:signal", logged.evidence, transcript)
        if logged and _outweighs(ranked[0], detector):
            return logged if states_cause(ranked[0]) else replace(logged, evidence=(*logged.evidence[:2], fact))
        last = transcript.waits[-1][1] if transcript.waits else transcript.last_step
        if detector == "ending:exit" and transcript.shutdown:
            last = transcript.shutdown
        context = logged.evidence[:2] if logged else [quote([last])] if last else []
        if stack := awaited(ending.stacks):
            evidence = [Evidence(f"{fact.text}; {stack}"), *context]
            return self._unstated(stack.detector or detector, evidence, transcript, stack.places)
        return self._unstated(detector, [fact, *context], transcript)

    def _matched(self, transcript: Transcript) -> list[Match]:
        known, implied = self._matches, transcript.implied_phase or transcript.hinted_phase
        scene = with_logged_cache(self._scene, transcript.facts.get("cache_type"))
        keys = [
            (incident, len(incident.report.lines) + len(incident.report.frames), implied)
            for incident in transcript.incidents
        ]
        self._matches = {
            key: known[key] if key in known else match_incident(key[0], self._catalogue, scene, implied) for key in keys
        }
        return [match for match in self._matches.values() if match]

    def _last_words(self, transcript: Transcript, ranked: Sequence[Match], ending: Ending | None) -> Match | None:
        """Native code prints its complaint on a plain line and ends the process, without any exception."""
        serves = "ready" in transcript.facts or (transcript.phase is Phase.SERVING and not ranked)
        if serves or transcript.stop_request or (ending and ending.stalled_seconds is not None):
            return None
        end = ranked[0].incident.routine_lines if ranked else transcript.lines.routine_lines
        last = [incident for incident in transcript.incidents[-_LAST_LINES:] if incident.routine_lines == end]
        is_short = transcript.lines.next_number <= _MESSAGE_LINES
        alone = is_short and not (ranked or end or transcript.phase) and is_a_bare_message(last)
        complaints = (match_complaint(item, self._catalogue, self._scene, alone=alone) for item in last)
        return next(filter(None, complaints), None)

    def _facts(self, transcript: Transcript) -> dict[str, str]:
        facts = {name: value for name, value in transcript.facts.items() if name != "ready"}
        if "fitted_length" in facts:
            facts["length"] = facts.pop("fitted_length")
        if any(place in frame for item in transcript.incidents for frame in item.report.frames for place in _V0_FRAMES):
            facts["engine"] = "V0"
        if self._command and (size := self._command.integer("--tensor-parallel-size")):
            facts["tensor_parallel"] = str(size)
        return facts

    def _open_wait(self, transcript: Transcript) -> Cause | None:
        if not (wait := last_wait(transcript)):
            return None
        # The engine only says that it waits for its workers, and one of them may have said what for.
        others = (record for _, record in transcript.waits if record.source != wait.source)
        return self._unstated("ending:standstill", [quote([item]) for item in (wait, *islice(others, 1))], transcript)

    def _unstated(self, detector: str, evidence: Sequence[Evidence], transcript: Transcript, frames: str = "") -> Cause:
        phase = transcript.phase or Phase.IMPORTING
        scene = replace(
            self._scene, text=Text(" ".join(item.text for item in evidence)), frames=Text(frames), phase=phase
        )
        values = {**self._facts(transcript), "phase": phase.value.replace("-", " ")}
        return self._catalogue.found_by(detector).cause(evidence, values, scene)


def _outweighs(root: Match, detector: str) -> bool:
    """Whether the log says more than the way the launch ended."""
    if detector == "ending:exit":
        return True
    if detector == "ending:oom-kill":
        return root.incident.fatal and root.signature.role is Role.CAUSE and root.incident.report.is_exception
    if detector == "ending:standstill" and root.signature.role is Role.GUESS:
        return root.incident.fatal or root.incident.phase is Phase.SERVING
    return states_cause(root) and (root.incident.fatal or root.signature.role is not Role.GUESS)


def _is_a_whole_failure(match: Match) -> bool:
    report = match.incident.report
    return match.incident.fatal and (report.is_exception or states_cause(match)) and not is_unfinished(report)
