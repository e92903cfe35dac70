"""Aiming a cause's ladder at the component that failed, and at what vLLM's error itself names."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from vlaunch._catalogue.catalogue import Catalogue
from vlaunch._catalogue.components import Component, opt_ins_after, parts
from vlaunch._catalogue.fallbacks import FALLBACKS
from vlaunch._catalogue.pattern import Text, first_found
from vlaunch._catalogue.signature import Entry, Role, Scene, Trait
from vlaunch._diagnosis.refusals import attention_obstacles, is_lasting, no_attention_can_serve
from vlaunch._logs.validation import without_echo
from vlaunch._types.cause import Category, Cause, Mark, Phase

_DROP, _FOLLOW = "drop-rejected-setting", "follow-advice"
# Enough to show the implementation and its number format.
_FRAMES_KEPT = 4
_OUTSIDE_THE_ENGINE = (Phase.IMPORTING, Phase.CONFIGURING, Phase.STARTING_API)
_ABOUT_A_MODEL = (Category.MODEL, Category.HARDWARE, Category.INSTALL)
# From here on, a message lists what would be right.
_LISTED = re.compile(r"Supported architectures|available parameters")
_MOST_BACKENDS = 64
_SWITCHES = ("--no-", "--enable-", "--disable-")
_NAMED = re.compile(
    r"(?P<asks>\b(?i:set|setting|use|pass|passing|add|try|export|requires|needs?|via|(?:it|aiter|vllm|run) with)"
    r" [`'\"]?)?(?P<name>--[a-z][a-z-]{1,60}|VLLM_[A-Z0-9_]{1,60})(?:(?:=| (?=\d|align\b))(?P<value>\w{1,20}))?"
)


def aimed(cause: Cause, entry: Entry, scene: Scene) -> Cause:
    message = Text(without_echo(scene.text.original))
    cause = _without_what_never_ran(cause, entry, scene)
    cause = _at_the_setting(_at_the_component(cause, entry, scene, message), entry, scene, message)
    cause = _at_the_draft(_at_the_advice(cause, entry, message), scene, message)
    opt_ins = () if scene.phase in _OUTSIDE_THE_ENGINE else opt_ins_after(entry)
    is_the_drafts = entry.component == "draft" or "draft_frames" in cause.values
    is_hopeless = no_attention_can_serve(message.original) and not is_the_drafts
    ladder = () if is_hopeless else dict.fromkeys([*cause.fallbacks, *opt_ins])
    return replace(cause, fallbacks=tuple(ladder))


def under_its_component(cause: Cause, entry: Entry, catalogue: Catalogue) -> Cause:
    """A cause that says little takes the name and the advice of the component that it was traced to."""
    component = cause.values.get("component")
    if entry.role is Role.GUESS:
        says_little = entry.category is Category.UNKNOWN or (component == "draft" and entry.category in _ABOUT_A_MODEL)
    else:
        # A signal keeps its name, and a kernel's fault in a known phase has an entry for that.
        says_little = entry.category is Category.CRASH and not (entry.detector or cause.phase)
    # A component's first guess is its most general.
    guesses = (other for other in catalogue if other.role is Role.GUESS and other.component == component)
    if not (says_little and component and (own := next(guesses, None))):
        return cause
    named = own.cause(cause.evidence, cause.values)
    cause = cause.marked(Mark.UNRECOGNISED) if entry.category is Category.UNKNOWN else cause
    return replace(cause, id=named.id, category=named.category, summary=named.summary, advice=named.advice)


def _without_what_never_ran(cause: Cause, entry: Entry, scene: Scene) -> Cause:
    """A guess's first fallback is what it is about, so that stays."""
    if entry.role is not Role.GUESS or not first_found(parts().building_frames, scene.frames):
        return cause
    others = (name for name in cause.fallbacks[1:] if not FALLBACKS[name].once_built)
    return replace(cause, fallbacks=(*cause.fallbacks[:1], *others))


def _at_the_component(cause: Cause, entry: Entry, scene: Scene, message: Text) -> Cause:
    frames = scene.without_imports.frames.original.splitlines()[::-1]
    framed = [(part, depth) for part, depth in _by_frames(frames) if part.given in ("", *scene.flags)]
    cause = cause.marked(Mark.NAMED_FOR_A_FLAG) if any(part.given for part, _ in framed) else cause
    values = dict(cause.values)
    for part, depth in reversed(framed):
        values[f"{part.name}_frames"] = " ".join(frame[-80:] for frame in frames[depth : depth + _FRAMES_KEPT])
    if Trait.AVOIDABLE in entry.traits:
        spared = (fallback for part, _ in framed if part.optional for fallback in part.fallbacks)
        return replace(cause, fallbacks=(*cause.fallbacks, *spared), values=values)
    if Trait.AIMED not in entry.traits or any(case.frames and entry.meets(case, scene) for case in entry.case):
        return replace(cause, values=values)
    # An exact error is raised where it arises. A symptom, such as a kernel's crash, may show only later.
    is_exact = entry.role is Role.CAUSE
    found = [part for part, _ in framed]
    if not (found and is_exact):
        named = [part for part in parts().component if first_found(part.words, message)]
        if scene.refuses_settings:
            named = [part for part in named if not any(FALLBACKS[name].persistent for name in part.fallbacks)]
        # A MoE kernel's name holds that of the matrix product inside it.
        is_moe = any(part.name == "moe" for part in (*found, *named))
        found += (part for part in named if not (is_moe and part.name == "linear"))
    for part in reversed(found):
        values |= part.values
    values["component"] = found[0].name if found else entry.component or "unknown"
    own = tuple(fallback for part in found for fallback in part.fallbacks)
    cause = replace(cause, fallbacks=own if own and is_exact else (*own, *cause.fallbacks), values=values)
    return cause.marked(Mark.TRACED_TO_A_COMPONENT) if found and entry.role is not Role.GUESS else cause


def _at_the_setting(cause: Cause, entry: Entry, scene: Scene, message: Text) -> Cause:
    named = _named_setting(_what_settings_alone_cause(message, scene), scene)
    if entry.role is Role.GUESS or _DROP in entry.all_fallbacks:
        named = named or _chooser(scene)
    else:
        # An exact error is raised where it arises: in code that a flag chose, unless that only called a component.
        is_unplaced = entry.role is Role.CAUSE and cause.values.get("component") == "unknown"
        named = _chooser(scene) if is_unplaced else None
    if named:
        ladder = cause.fallbacks if _DROP in cause.fallbacks else (_DROP, *cause.fallbacks)
        return replace(cause, fallbacks=ladder, values={**cause.values, "setting": named}).marked(Mark.NAMED_FOR_A_FLAG)
    return replace(cause, fallbacks=tuple(name for name in cause.fallbacks if name != _DROP))


def _named_setting(message: Text, scene: Scene) -> str | None:
    given = (flag for flag in parts().settings if flag in scene.flags)
    return next((flag for flag in given if first_found(parts().settings[flag], message)), None)


def _what_settings_alone_cause(message: Text, scene: Scene) -> Text:
    """To drop a setting is no use for a backend that has a lasting fault too, or all of another's faults."""
    if not (backends := attention_obstacles(message.original)):
        return message
    curable = [reasons for reasons in backends[:_MOST_BACKENDS] if not any(map(is_lasting, reasons))]
    nearest = (reasons for reasons in curable if not any({*other} < {*reasons} for other in curable))
    texts = (Text(" ".join(reasons)) for reasons in sorted(nearest, key=len))
    return next((text for text in texts if _named_setting(text, scene)), Text(""))


def _chooser(scene: Scene) -> str | None:
    """The given flag without which the code that failed would not have run."""
    given = (flag for flag in parts().chosen_code if flag in scene.flags)
    return next((flag for flag in given if first_found(parts().chosen_code[flag], scene.frames)), None)


def _at_the_advice(cause: Cause, entry: Entry, message: Text) -> Cause:
    """What the error asks for, and the variables that it blames. A signature's own ladder knows better than either."""
    said: dict[str, list[str]] = {}
    for found in _NAMED.finditer(message.original):
        name, is_flag = found["name"], found["name"].startswith("-")
        asks = found["asks"] and (name.startswith(_SWITCHES) or found["value"])
        if (asks or not is_flag) and any(fnmatchcase(name, pattern) for pattern in parts().advisable):
            said.setdefault("advised" if asks else "blamed", []).append(f"{name}={found['value'] or ''}")
    if not said:
        return cause
    ladder = (_FOLLOW, *cause.fallbacks) if entry.role is Role.GUESS else (*cause.fallbacks, _FOLLOW)
    values = {**cause.values, **{key: " ".join(words[:4]) for key, words in said.items()}}
    return replace(cause, fallbacks=ladder, values=values)


def _at_the_draft(cause: Cause, scene: Scene, message: Text) -> Cause:
    """What would be the end for the main model is not, where it is only the draft's."""
    if cause.category not in _ABOUT_A_MODEL or "--speculative-config" not in scene.flags:
        return cause
    words = _LISTED.split(message.original, maxsplit=1)[0].split()
    # A path, or a model's name on the hub, can hold any word.
    if not first_found(parts().draft_names, Text(" ".join(word for word in words if "/" not in word))):
        return cause
    values = {**cause.values, "component": "draft"}
    return replace(cause, fallbacks=(*cause.fallbacks, "drop-speculative"), values=values)


def _by_frames(frames: list[str]) -> Iterator[tuple[Component, int]]:
    """Each component that the frames pass through, likeliest first, with the depth of its innermost one."""
    whole = Text("\n".join(frames))
    inside = [
        (part, next(depth for depth, frame in enumerate(frames) if first_found(part.frames, Text(frame))))
        for part in parts().component
        if first_found(part.frames, whole) and not first_found(part.not_in, whole)
    ]
    yield from sorted(inside, key=lambda item: -1 if item[0].encloses else item[1])
