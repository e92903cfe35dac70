"""One cause to answer from one plan: what a fallback may look at."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Any

from vlaunch._catalogue.fallbacks import FALLBACKS
from vlaunch._command import Command, Launch
from vlaunch._command.command import PLAIN_CACHES
from vlaunch._facts import Facts, Layout, layout_of
from vlaunch._files import packaged_toml
from vlaunch._planner.plan import Plan
from vlaunch._planner.policy import Policy, plain
from vlaunch._types.cause import Category, Cause

LENGTH = "--max-model-len"
AUTO_LENGTH = f"{LENGTH}=auto"
# No device has this much free beside a model.
_MOST_FREE_GIB = 200
_ELASTIC = "--enable-elastic-ep"


@cache
def knowledge() -> dict[str, Any]:
    return packaged_toml(Path(__file__).with_name("vllm.toml"))


def group(name: str) -> tuple[str, ...]:
    return tuple(knowledge()["groups"][name].split())


def is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Case:
    plan: Plan
    cause: Cause
    policy: Policy
    facts: Facts

    @property
    def launch(self) -> Launch:
        return self.plan.launch

    @property
    def command(self) -> Command:
        return self.launch.command

    @property
    def layout(self) -> Layout:
        return layout_of(self.launch)

    @property
    def floor(self) -> int:
        """The shortest context that the policy accepts. Down to the model's own maximum, nothing is lost."""
        if states_model_limit(self.cause):
            return self.policy.min_length or 1
        return self.policy.floor(requested_length(self.plan))

    @property
    def single_rank(self) -> bool:
        """Certainly one worker, so that nothing between workers can be at fault."""
        return self.plan.command_known and self.layout.ranks == 1

    @property
    def is_placed_by_ray(self) -> bool:
        """Ray was told which GPUs or which cluster to use, so the other GPUs may be somebody else's."""
        return any(map(self.launch.variable, group("ray-placement"))) or bool(self.command.enabled(_ELASTIC))

    @property
    def returns_routed_experts(self) -> bool:
        """vLLM then refuses a pipeline, and needs the prefix cache."""
        return bool(self.command.enabled("--enable-return-routed-experts"))

    @property
    def speculative_flags(self) -> list[str]:
        return [flag for flag in self.command.flags if flag.startswith(group("speculative"))]

    @property
    def has_quantized_cache(self) -> bool:
        return self.cache_type not in PLAIN_CACHES

    @property
    def cache_type(self) -> str | None:
        """Where the flag leaves it open, the checkpoint decides."""
        given = self.command.get("--kv-cache-dtype")
        if given not in (None, "auto"):
            return given
        logged = self.cause.values.get("cache_type")
        return "fp8" if logged in PLAIN_CACHES and self.checkpoint_asks_for_fp8 else logged

    @property
    def checkpoint_asks_for_fp8(self) -> bool:
        """Earlier versions paid no heed to that."""
        return self.facts.model.asks_for_fp8_cache and not self.facts.release.before("0.16")

    @property
    def wants_more_than_the_device(self) -> bool:
        """One allocation did, so freeing other memory is no use."""
        return (self.gib("wanted") or 0) > (self.figure("total_gib") or _MOST_FREE_GIB)

    def key(self, path: str) -> object:
        flag, *keys = path.split(".")
        value: object = self.command.json(flag)
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def accepts(self, name: str) -> bool:
        release, since, gone = self.facts.release, knowledge()["since"], knowledge()["gone"]
        lacking = release.before(since.get(name, "0")) or (name in gone and release.since(gone[name]))
        return name not in self.plan.refused and not lacking

    def figure(self, name: str) -> float | None:
        return figure(self.cause, name)

    def gib(self, name: str) -> float | None:
        return gib(self.cause, name)

    def count(self, name: str) -> int | None:
        return int(self.figure(name) or 0) or None


def requested_length(plan: Plan) -> int | None:
    """The user's explicit length, or the model's maximum where that proved to be less."""
    length = plan.origin.command.integer(LENGTH)
    if length is None or length < 1:
        return None
    lowered_for = (move.cause for move in plan.moves if move.fallback == "lower-context")
    limits = (figure(cause, "fit_length") for cause in lowered_for if states_model_limit(cause))
    return int(min([length, *filter(None, limits)]))


def first_choice(cause: Cause) -> str | None:
    """The fallback that says best what failed."""
    return next((name for name in cause.fallbacks if name in FALLBACKS and not FALLBACKS[name].incidental), None)


def is_an_outage(cause: Cause) -> bool:
    """Elsewhere, and of a kind that a fallback may bridge."""
    first = first_choice(cause)
    return first is not None and FALLBACKS[first].for_now


def states_model_limit(cause: Cause) -> bool:
    about_the_model = cause.category in (Category.ARGUMENTS, Category.MODEL)
    return about_the_model and "lower-context" in cause.fallbacks and "fit_length" in cause.values


def figure(cause: Cause, name: str) -> float | None:
    value = _number(cause, name)
    return value if value is not None and value >= 0 else None


def gib(cause: Cause, name: str) -> float | None:
    """PyTorch chooses the unit of each size that it prints."""
    scale = {"GiB": 1, "MiB": 1 / 1024}.get(cause.values.get(f"{name}_unit", ""))
    return scale and (figure(cause, name) or 0) * scale


def cache_room(cause: Cause) -> float | None:
    """The GiB that were left for the KV cache, which vLLM also prints when they are below zero."""
    return _number(cause, "cache_room_gib")


def _number(cause: Cause, name: str) -> float | None:
    try:
        value = float(cause.values.get(name, "").replace(",", ""))
    except ValueError:
        return None
    return value if isfinite(value) else None


def quoted(cause: Cause) -> str:
    """The cause's id and evidence, for asking what it names."""
    return plain(" ".join([cause.id, *(item.text for item in cause.evidence)]))
