"""Applying every rule to a launch and its facts."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from vlaunch._catalogue import Note, finding_of
from vlaunch._command import Launch, Redactor
from vlaunch._command.flags import exactly
from vlaunch._facts import Facts
from vlaunch._facts.reader import ADDRESS_FLAGS
from vlaunch._preflight import (
    argument_rules,
    batch_rules,
    card_rules,
    flag_rules,
    host_rules,
    layout_rules,
    memory_rules,
    model_rules,
)
from vlaunch._types.cause import Finding

Rule = Callable[[Launch, Facts], Iterable[Note]]

# Variables that can overturn a finding, and flags that cannot.
_DECISIVE_VARIABLES = (
    r"\w+_VISIBLE_DEVICES|LD_LIBRARY_PATH|LD_PRELOAD|VLLM_(ALLOW_LONG_MAX_MODEL_LEN|CPU_KVCACHE_SPACE|DP_SIZE"
    r"|MODEL_REDIRECT_PATH|PORT|TARGET_DEVICE|USE_MODELSCOPE|\w*QUANT\w*)"
)
_HARMLESS_FLAGS = r"--(api-key|served-model-name|chat-template|enable-auto-tool-choice|(tool-call|reasoning)-parser)"
_RULES: tuple[Rule, ...] = (
    argument_rules.typography,
    argument_rules.ignored_config,
    *flag_rules.RULES,
    argument_rules.batch,
    argument_rules.adapters,
    argument_rules.removed_variables,
    argument_rules.refused_variables,
    argument_rules.port_variable,
    argument_rules.near_misses,
    argument_rules.visibility_conflict,
    *host_rules.RULES,
    *model_rules.RULES,
    *layout_rules.RULES,
    *card_rules.RULES,
    *batch_rules.RULES,
    *memory_rules.RULES,
)
_HOLD_ON_ANY_MACHINE = (
    flag_rules.unknown,
    argument_rules.typography,
    argument_rules.ignored_config,
    argument_rules.removed_variables,
)
_HOLD_FOR_UPSTREAM_ONLY = (
    argument_rules.batch,
    argument_rules.adapters,
    argument_rules.removed_variables,
    model_rules.speculation,
    *layout_rules.RULES,
    *card_rules.RULES,
    *batch_rules.RULES,
)


def preflight(launch: Launch, facts: Facts) -> tuple[Finding, ...]:
    """Fatal findings first. Never raises: a rule that fails is itself a warning, and the others go on."""
    redactor, can_prove = Redactor.for_launch(launch), not _has_unseen_settings(launch, facts)
    findings = [
        finding_of(replace(note, facts=redactor.text(note.facts), proven=note.proven and can_prove))
        for note in _notes(launch, facts)
    ]
    return tuple(sorted(findings, key=lambda finding: finding.severity != "fatal"))


def _notes(launch: Launch, facts: Facts) -> Iterator[Note]:
    elsewhere = facts.install and facts.install.runs_elsewhere
    other_code = (facts.install and facts.install.is_fork) or "--omni" in launch.command.args
    for rule in _HOLD_ON_ANY_MACHINE if elsewhere else _RULES:
        if other_code and rule in _HOLD_FOR_UPSTREAM_ONLY:
            continue
        try:
            yield from list(rule(launch, facts))
        except Exception as error:
            yield Note("preflight:raised", f"The rule {rule.__name__} raised {type(error).__name__}: {error}", False)


def _has_unseen_settings(launch: Launch, facts: Facts) -> bool:
    """The `command` setting or an unread config file gives vLLM flags or variables that no rule sees."""
    if launch.command.config_argument and not launch.command.config:
        return True
    from_hub = not (launch.command.model or "").startswith(("/", "."))
    return any(
        # One-letter options are as likely to be a shell command's.
        (len(word) > 2 and exactly(word) and word not in ADDRESS_FLAGS and not re.fullmatch(_HARMLESS_FLAGS, word))
        or re.fullmatch(_DECISIVE_VARIABLES, word)
        or (from_hub and word.startswith("HF_"))
        for word in (facts.install.program_words if facts.install else ())
    )
