"""An entry of the catalogue, ours or a user's: how a failure is found, what it means, and what can cure it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, GetPydanticSchema, model_validator

from vlaunch._catalogue.fallbacks import FALLBACKS
from vlaunch._catalogue.pattern import Pattern, Text, first_found
from vlaunch._files import Mistake, Table, read_toml_as, require_among
from vlaunch._text import did_you_mean
from vlaunch._types.cause import Category, Cause, Evidence, Mark, Outlook, Phase

OPTIONAL_PART = r"\[\[(.{0,400}?)\]\]"
VALUE = r"\{([a-z_]+)\}"
_OWN_IMPORT = re.compile(r"/(?:vllm|flashinfer)/(?!third_party)[\w/.]{1,200}:<module>$")

_Item = TypeVar("_Item")
OneOrMore = Annotated[tuple[_Item, ...], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
_Words = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]
Patterns = OneOrMore[Annotated[Pattern, GetPydanticSchema(lambda _, schema: schema(str)), AfterValidator(Pattern)]]

Component = Literal[
    "attention", "vision-attention", "moe", "linear", "sampler", "compile", "graphs", "collectives", "expert-exchange",
    "draft", "kv-cache", "weights", "aiter", "deep-gemm",
]  # fmt: skip


class Role(Enum):
    """How much a match says about the root cause, most first."""

    CAUSE = "cause"
    SYMPTOM = "symptom"
    """A real failure with many possible causes: an earlier, more exact line wins over it."""
    GUESS = "guess"
    """Sorts an exception that no other signature knows, by its type, words or frames."""
    ECHO = "echo"
    """What a process reports when another one has failed."""
    WRAPPER = "wrapper"
    """Says that something failed, and nothing else."""

    @property
    def rank(self) -> int:
        return list(Role).index(self)


class Trait(Enum):
    WARNING_ONLY = "warning-only"
    """Neither stops nor changes a launch."""
    PRESUMES_OOM = "presumes-oom"
    """Wrong where the kernel counted no out-of-memory kill."""
    FOLLOWS_ANY_STOP = "follows-any-stop"
    """No sign that a server which was ready has died."""
    HIDES_THE_ERROR = "hides-the-error"
    """The error itself is not in the log, so any line that explains others may explain it."""
    AIMED = "aimed"
    """It can strike any component, and the one that it struck gives the ladder."""
    AVOIDABLE = "avoidable"
    """A fault of the machine or the install, which no longer matters once an optional component that met it is off."""
    OPEN_ENDED = "open-ended"
    """It leaves the reason open, so what the launch has opted into is tried after its own ladder."""
    OUTLASTS_A_RESTART = "outlasts-a-restart"
    """Where it ends the engine of a server that was ready, it will do so again."""
    HINTS_AT_VERSIONS = "hints-at-versions"
    """As for any guess, a package of the wrong version may be the reason, so those that raised it are checked."""
    FITS_ANY_CONNECTION = "fits-any-connection"
    """Its words don't say who was called, so it is wrong in code that talks to a peer or a store."""


_ONLY_FOR_OUR_ENTRIES = (Trait.WARNING_ONLY, Trait.AIMED, Trait.AVOIDABLE, Trait.OPEN_ENDED, Trait.FITS_ANY_CONNECTION)


@dataclass(frozen=True)
class Scene:
    """The circumstances of a failure."""

    text: Text
    frames: Text
    phase: Phase | None = None
    flags: frozenset[str] = frozenset()
    idle_flags: frozenset[str] = frozenset()
    """Those among them that ask for nothing, such as `--kv-cache-dtype auto`."""

    @property
    def refuses_settings(self) -> bool:
        """vLLM checks them before it chooses any kernel, so none is at fault, unless the check is about a backend."""
        is_a_check = " validation error" in self.text.folded or ":create_engine_config" in self.frames.folded
        return is_a_check and "backend" not in self.text.folded

    @cached_property
    def without_imports(self) -> "Scene":
        """vLLM and FlashInfer import every component, whether or not the launch uses it."""
        frames = (frame for frame in self.frames.original.splitlines() if not _OWN_IMPORT.search(frame))
        return replace(self, frames=Text("\n".join(frames)))


class Condition(Table):
    """Every part that is given must hold, through any one of its entries."""

    text: Patterns = ()
    frames: Patterns = ()
    phases: OneOrMore[Phase] = ()
    flags: OneOrMore[str] = ()

    def holds(self, scene: Scene) -> bool:
        return (
            (not self.phases or scene.phase in self.phases)
            and (not self.flags or not scene.flags.isdisjoint(self.flags))
            and (not self.frames or first_found(self.frames, scene.frames) is not None)
            and (not self.text or first_found(self.text, scene.text) is not None)
        )


class Case(Condition):
    """Another ladder for particular circumstances."""

    fallbacks: OneOrMore[str] = ()
    advice: _Words = ""
    outlook: Outlook | None = None


def _only_table(value: object) -> object:
    """`[[signature.when]]` is as good as `[signature.when]`."""
    return next(iter(value), None) if isinstance(value, list) and len(value) <= 1 else value


class Signature(Table):
    """The keys that anyone may write; docs/failures.md describes them."""

    id: _Words
    category: Category
    summary: _Words
    advice: _Words = ""
    role: Role = Role.CAUSE
    patterns: Patterns = ()
    unless: Patterns = ()
    when: Annotated[Condition | None, BeforeValidator(_only_table)] = None
    frames: Patterns = ()
    """For a guess: the code in which an exception belongs to it. The innermost frame that any guess knows decides."""
    explains: Patterns = ()
    values: Patterns = ()
    defaults: Mapping[str, str] = {}
    fallbacks: OneOrMore[str] = ()
    outlook: Outlook = Outlook.REPEATS
    case: OneOrMore[Case] = ()

    @property
    def all_fallbacks(self) -> tuple[str, ...]:
        """Those of its own ladder, then any that only a case adds."""
        return tuple(dict.fromkeys([*self.fallbacks, *(id for case in self.case for id in case.fallbacks)]))

    def meets(self, condition: Condition, scene: Scene) -> bool:
        return condition.holds(scene)

    def cause(self, evidence: Sequence[Evidence], found: Mapping[str, object], scene: Scene | None = None) -> Cause:
        values = {**self.defaults, **{name: str(value) for name, value in found.items() if value is not None}}
        case = next((case for case in self.case if scene and self.meets(case, scene)), None)
        ladder = case or self
        cause = Cause(
            id=self.id,
            category=self.category,
            summary=fill(self.summary, values),
            advice=fill(ladder.advice or self.advice, values),
            evidence=tuple(evidence),
            fallbacks=ladder.fallbacks,
            values=values,
            outlook=ladder.outlook or self.outlook,
            phase=scene.phase if scene else None,
        )
        asks_for_a_flag = any(condition and condition.flags for condition in (self.when, case))
        return cause.marked(Mark.NAMED_FOR_A_FLAG) if asks_for_a_flag else cause


class Entry(Signature):
    """A signature, and what only the built-in files say."""

    component: Component | None = None
    """The part of vLLM that failed, where the entry alone tells."""
    wording: str = ""
    """The table of wordings.toml that gives its patterns and values."""
    rule: str = ""
    detector: str = ""
    traits: OneOrMore[Trait] = ()
    from_user: bool = False

    def meets(self, condition: Condition, scene: Scene) -> bool:
        """A user's condition asks whether a flag is given, and ours whether it has any effect."""
        counts_all = self.from_user or not (condition.flags and scene.idle_flags)
        return condition.holds(scene if counts_all else replace(scene, flags=scene.flags - scene.idle_flags))

    def in_place_of(self, ours: "Entry") -> "Entry":
        """A user's replacement is still what our rule or detector looks for."""
        traits = tuple(trait for trait in ours.traits if trait not in _ONLY_FOR_OUR_ENTRIES)
        return self.model_copy(update={"rule": ours.rule, "detector": ours.detector, "traits": traits})

    def noted(self, facts: str, values: Mapping[str, object]) -> Cause:
        """As its rule finds it. The rule's name and its facts are the text that a case can ask for."""
        return self.cause([Evidence(facts)], values, Scene(Text(f"{self.rule} {facts}"), Text("")))


def fill(template: str, values: Mapping[str, str]) -> str:
    """Puts in each `{value}`. A part in `[[ ]]` is left out unless all of its values are known."""

    def optional(part: re.Match[str]) -> str:
        return part[1] if all(name in values for name in re.findall(VALUE, part[1])) else ""

    return re.sub(VALUE, lambda name: values.get(name[1], f"<{name[1]}>"), re.sub(OPTIONAL_PART, optional, template))


class _Checked(Signature):
    """A user's signature gets the checks that tests make of ours."""

    @model_validator(mode="after")
    def _makes_sense(self) -> "_Checked":
        # The id becomes a metric label.
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,63}", self.id):
            raise Mistake("must be up to 64 lower-case letters, digits and dashes", "id")
        if not self.summary:
            raise Mistake("is empty", "summary")
        if not self.patterns and not self.frames:
            raise Mistake("has no patterns")
        for source in (pattern.source for pattern in self.patterns):
            if not source.strip("^* "):
                raise Mistake("has an entry that would match every line", "patterns")
            if any(mark in source for mark in (".*", ".+", "\\d", "\\w", "\\s", "\\.", "\\(", "(?")):
                raise Mistake(f"takes plain text with * and {{name}}, not a regular expression: {source}", "patterns")
        for fallback in self.all_fallbacks:
            require_among(fallback, FALLBACKS, "fallbacks" if fallback in self.fallbacks else "case")
        taken = {*self.defaults, *(name for pattern in (*self.patterns, *self.values) for name in pattern.names)}
        of_cases = (("case", case.advice) for case in self.case)
        for key, template in (("summary", self.summary), ("advice", self.advice), *of_cases):
            for name in re.findall(VALUE, template):
                if name not in taken:
                    raise Mistake(f"uses {{{name}}}, which no pattern takes{did_you_mean(name, taken)}", key)
        return self


class _File(Table):
    signature: OneOrMore[_Checked] = ()

    @model_validator(mode="after")
    def _ids_differ(self) -> "_File":
        for id, count in Counter(signature.id for signature in self.signature).items():
            if count > 1:
                raise Mistake(f"uses the id {id!r} twice")
        return self


def read_signatures(path: Path) -> list[Entry]:
    signatures = read_toml_as(_File, path, "signature file").signature
    return [Entry.model_construct(**dict(signature), from_user=True) for signature in signatures]
