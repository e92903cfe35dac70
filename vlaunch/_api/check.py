"""What `serve` would find and do, with nothing launched."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from vlaunch._api import results
from vlaunch._api.inputs import Arguments, accepted
from vlaunch._api.own_server import own_server, without
from vlaunch._api.results import FORMAT, public_cause, public_variables
from vlaunch._catalogue import Note, finding_of, load_catalogue
from vlaunch._command import Redactor, changes_between
from vlaunch._facts.host import Hardware, hardware_json
from vlaunch._facts.reader import address_of
from vlaunch._planner import Situation, Step, replayed
from vlaunch._planner.group import is_whole, place_of, with_the_groups_steps
from vlaunch._preflight import estimate
from vlaunch._preparation import Preparation, prepare, vet
from vlaunch._settings import OPTIONS, Settings
from vlaunch._state import launch_key, state_folder
from vlaunch._state.records import Instance
from vlaunch._state.store import Store
from vlaunch._types.cause import Finding


def check(args: Arguments, **settings: object) -> results.CheckResult:
    """Check the words that follow `vllm serve`, and plan the first launch. Raises ValueError on bad input."""
    with accepted(args, settings) as (words, chosen):
        return inspect_launch(chosen, words).result


@dataclass(frozen=True)
class Inspection:
    preparation: Preparation
    findings: Sequence[Finding]
    step: Step
    """The last one. Unless it is a stop, its plan holds every fallback."""
    preview: bool
    """The launch was judged for the profile's hardware, which is not this machine's."""
    remembered: bool
    own_server: Instance | None

    @property
    def result(self) -> results.CheckResult:
        start, stops = self.preparation.situation, self.step.action == "stop"
        plan, redactor = start.plan if stops else self.step.plan, Redactor.for_launch(start.plan.launch)
        findings = tuple(
            results.Finding(**vars(public_cause(finding.cause, redactor)), severity=finding.severity)
            for finding in self.findings
        )
        step = results.Next(
            action="stop" if stops else "fallback" if plan.in_force else "launch",
            changes=changes_between(plan.origin, plan.launch),
            argv=None if stops else tuple(redactor.words(plan.launch.command.args)),
            env=public_variables(plan.launch, redactor),
            reason=redactor.text(self.step.reason) if stops else None,
        )
        hardware, unchecked = hardware_json(start.facts.hardware), self.preparation.unchecked
        return results.CheckResult(
            FORMAT,
            start.profile.name,
            hardware,
            findings,
            step,
            unchecked and redactor.text(unchecked),
            self.remembered,
            self.memory,
        )

    @property
    def memory(self) -> results.MemoryPlan | None:
        """Of the launch that would be made, or else of the one that is refused."""
        start = self.preparation.situation
        return estimate((start.plan if self.step.action == "stop" else self.step.plan).launch, start.facts)


def inspect_launch(settings: Settings, words: Sequence[str]) -> Inspection:
    load_catalogue(settings.signatures)  # `serve` would refuse a bad file
    prepared = partial(prepare, settings, words, dict(os.environ), need_install=False)
    preparation, store = prepared(), Store(state_folder(settings, os.environ), lambda _: None)
    facts, profile = preparation.situation.facts, preparation.situation.profile
    key = launch_key(preparation.typed, profile.digest, facts.install, facts.hardware) if facts.install else ""
    address = address_of(preparation.situation.plan.launch.command, facts.install)
    if server := None if facts.hardware.is_described else own_server(store, key, address and address[1]):
        preparation = prepared(adjusted=partial(without, server))
    here, preview = preparation.situation, _preview(preparation.situation)
    rounds = vet(preview or here, port_is_ours=bool(server))
    if resumed := None if preview else _resumed(here, store, key, settings):
        # The first round still tells what is wrong with the command as typed.
        rounds[1:] = vet(resumed, port_is_ours=bool(server))
    found: dict[object, Finding] = {}
    for finding in (finding for findings, _ in rounds for finding in findings):
        found.setdefault(_subject(finding), finding)
    for finding in vet(here, bool(server))[0][0] if preview else ():
        found.setdefault(_subject(finding), Finding(finding.cause, "warning"))
    findings = [*found.values(), *preparation.findings, *map(finding_of, _own_notes(here, words))]
    findings.sort(key=lambda finding: finding.severity != "fatal")
    return Inspection(preparation, findings, rounds[-1][1], preview is not None, resumed is not None, server)


def _subject(finding: Finding) -> tuple[str, str | None]:
    """Later rounds repeat a finding in other words."""
    return finding.cause.id, finding.cause.values.get("setting")


def _resumed(situation: Situation, store: Store, key: str, settings: Settings) -> Situation | None:
    """Where `serve` would start from. Unlike `serve`, this drops no entry."""
    max_age = 0 if settings.observe else settings.remember_days * 86400
    place = place_of(situation)
    in_a_group = place and is_whole({place, *(seat.place for seat in store.seats(place.group).read())})
    key, replay = (place.group, with_the_groups_steps) if place and in_a_group else (key, replayed)
    for entry in (entry for entry in store.remembered(max_age) if entry.key == key):
        policy = replace(situation.policy, scratch_dir=store.cache_path(entry.cache))
        with suppress(Exception):  # the stored causes are outside input
            return replay(replace(situation, policy=policy), entry.memory)
    return None


def _preview(situation: Situation) -> Situation | None:
    """For a profile named for GPUs of a make that is not here: the same launch on a machine that we know nothing of."""
    profile, facts = situation.profile, situation.facts
    if facts.hardware.is_described:
        return None
    if profile.detected or not profile.platform or facts.hardware.gpus(profile.platform).state != "absent":
        return None
    install = facts.install and replace(facts.install, build=None)
    return replace(situation, facts=replace(facts, hardware=Hardware(facts.hardware.machine), install=install))


def _own_notes(situation: Situation, words: Sequence[str]) -> Iterator[Note]:
    if situation.facts.install is None:
        yield Note("host:no-vllm", "Checks that depend on the install were skipped.", False)
    if ours := dict.fromkeys(option for word in words if (option := word.partition("=")[0]) in OPTIONS):
        yield Note("command:our-option", f"vLLM would get {', '.join(ours)}.", False)
