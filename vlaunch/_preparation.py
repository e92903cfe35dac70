"""From the user's words to a first launch: the steps that `serve` and `check` share."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from vlaunch._catalogue import Note, finding_of
from vlaunch._command import Launch, load_command
from vlaunch._facts import Facts, read_facts, with_newest_model, with_surroundings, without_older_assembler
from vlaunch._facts.host import Hardware, Install, described_hardware, detect_hardware, find_install
from vlaunch._facts.parser import NoAnswer
from vlaunch._planner import Plan, Policy, Situation, Step, decide, doubtful_pins
from vlaunch._preflight import assumed_install, preflight
from vlaunch._preflight.held_port import why_port_cannot_be_held
from vlaunch._profiles import apply_profile, choose_profile, with_profile_arguments, with_profile_variables
from vlaunch._settings import Settings
from vlaunch._state import state_folder
from vlaunch._state.parsers import kept_or_asked_parser, kept_parser
from vlaunch._types.cause import Cause, Finding
from vlaunch._types.errors import Exit, UserError
from vlaunch._types.inventory import Inventory

_MAX_ROUNDS = 8
_PROGRAM = r"(\S*/)?vllm serve( |$)|serve [^-]|\S*python[\d.]* -m vllm\."


@dataclass(frozen=True)
class Preparation:
    typed: Launch
    asked: Launch
    """With the profile's arguments and fixed variables: all that a person wrote, and nothing that is worked out."""
    situation: Situation
    """Its plan starts from `typed` with the profile applied."""
    findings: tuple[Finding, ...]
    """Warnings about the profile and the settings."""
    unchecked: str | None = None
    """Why vLLM could not be asked about the flags."""


def prepare(
    settings: Settings,
    words: Sequence[str],
    env: Mapping[str, str],
    need_install: bool,
    adjusted: Callable[[Hardware], Hardware] = lambda hardware: hardware,
) -> Preparation:
    policy = Policy.from_settings(settings)
    try:
        install, missing = find_install(settings.command, env), None
    except UserError as error:
        if error.status is not Exit.NO_VLLM:
            raise
        install, missing = None, error
    elsewhere = not policy.preflight or bool(install and (install.runs_elsewhere or "cd" in install.program_words))
    typed = Launch(load_command(_arguments(words, settings.command), settings.command, elsewhere), inherited=env)
    gpus, release = ("", "") if need_install else (settings.gpus, settings.vllm_version)  # Only `check` obeys them.
    hardware = described_hardware(gpus) if gpus else detect_hardware(env)
    if gpus or release:
        install = assumed_install(release, hardware.devices[0].platform if gpus else None, install)
    profile = choose_profile(settings.profile, hardware, install)
    # After the profile, so that a mistake in the user's own input is reported first.
    if missing and need_install:
        raise missing
    command = typed.command.for_version(install.version if install else None)
    launch = typed.with_command(with_profile_arguments(profile, command, elsewhere))
    # A user's profile can choose the devices and say where the models are.
    seen = with_profile_variables(profile, launch)
    if not gpus and any(name.endswith("_VISIBLE_DEVICES") for name in seen.overrides):
        hardware = detect_hardware(seen.environment)
    facts = read_facts(seen, install, adjusted(hardware))
    facts, unchecked = _with_parser(facts, seen, settings, may_ask=not need_install)
    applied = apply_profile(profile, launch, facts)
    # Observing changes nothing that the user did not ask for by name.
    tuned = launch if settings.observe and profile.detected else applied.launch
    if settings.hold_port and (obstacle := why_port_cannot_be_held(settings, tuned, facts)):
        raise UserError(f"--hold-port cannot be used here: {obstacle}")
    situation = Situation(Plan.start(tuned), facts, policy, profile)
    doubts = " ".join(doubtful_pins(policy.pins, tuned))
    warnings = [finding_of(Note("settings:unknown-pin", doubts, False))] if doubts else []
    return Preparation(typed, seen, situation, (*applied.findings, *warnings), unchecked)


def refreshed(situation: Situation) -> Situation:
    """With today's facts: a failed attempt may have downloaded the model, and free memory moves."""
    facts = read_facts(situation.plan.launch, situation.facts.install)
    # The driver can take seconds to free what the last attempt held, and that must not change the next.
    hardware = replace(
        facts.hardware, devices=tuple(replace(item, memory_free=None) for item in facts.hardware.devices)
    )
    return replace(situation, facts=replace(facts, hardware=hardware, parser=situation.facts.parser))


def with_facts_for(situation: Situation, cause: Cause) -> Situation:
    """With what only this cause's fallbacks ask, and would slow every start."""
    asked = "toolkit-assembler" in cause.fallbacks
    return replace(situation, facts=without_older_assembler(situation.facts)) if asked else situation


def checked_against_the_install(cause: Cause, install: Install | None) -> Cause:
    with suppress(Exception):  # Other packages' metadata is outside input, and the cause must be told all the same.
        from vlaunch._diagnosis.packages import packages_in, with_unmet

        if install and install.package and not install.runs_elsewhere and (packages := packages_in(cause)):
            from vlaunch._facts.host.requirements import unmet_requirements

            return with_unmet(cause, unmet_requirements(install, packages))
    return cause


def with_parser(situation: Situation, settings: Settings) -> Situation:
    """Asks vLLM for its flags, unless they are kept."""
    return replace(situation, facts=_with_parser(situation.facts, situation.plan.launch, settings, may_ask=True)[0])


def inventory_of(situation: Situation) -> Inventory:
    """Of the launch before any fallback, less the variables that a profile works out anew at each start."""
    from vlaunch._facts.inventory import take_inventory

    launch = situation.plan.origin
    computed = {setting.name for setting in situation.profile.settings if setting.computed}
    overrides = {name: value for name, value in launch.overrides.items() if name not in computed}
    return take_inventory(replace(launch, overrides=overrides), situation.facts)


def vet(situation: Situation, port_is_ours: bool = False) -> list[tuple[tuple[Finding, ...], Step]]:
    """Preflight and decide in turn, since one cure can uncover the next finding. Only the last step can be a stop."""
    rounds, facts = [], with_surroundings(situation.facts, situation.plan.launch)
    around = facts.surroundings._replace(files_have_served=situation.history.has_served)
    facts = replace(facts, surroundings=around._replace(busy_port=None) if port_is_ours else around)
    if facts.model.may_be_stale and any(item.severity == "fatal" for item in preflight(situation.plan.launch, facts)):
        facts = with_newest_model(facts, situation.plan.launch)
    situation = replace(situation, facts=facts)
    for _ in range(_MAX_ROUNDS):
        findings = preflight(situation.plan.launch, facts)
        step = decide(replace(situation, findings=findings))
        rounds.append((findings, step))
        if step.action != "fallback":
            break
        situation = situation.after(step)
    return rounds


def _with_parser(facts: Facts, launch: Launch, settings: Settings, may_ask: bool) -> tuple[Facts, str | None]:
    """`serve` only takes what is kept: asking would delay vLLM's start, or compete with it."""
    folder = state_folder(settings, launch.inherited)
    try:
        if not (facts.install and facts.install.argv):
            raise NoAnswer("no vLLM was found")
        if may_ask and settings.vllm_version:
            raise NoAnswer("--vllm-version names a vLLM that is not here to ask")
        if may_ask and settings.preflight == "on":
            return replace(facts, parser=kept_or_asked_parser(folder, facts.install, launch)), None
        parser = kept_parser(folder, facts.install, launch)
        return replace(facts, parser=parser), None if parser else "preflight is off"
    except NoAnswer as reason:
        return facts, str(reason)


def _arguments(words: Sequence[str], command: str) -> Sequence[str]:
    words = words[1:] if [*words[:1]] == ["--"] else words
    # A command such as `uv run` does need them.
    if command.split()[-1:] in ([], ["serve"]) and re.match(_PROGRAM, " ".join(words[:3])):
        raise UserError("vlaunch runs `vllm serve` itself: leave those words out, or name the program with --command")
    return words
