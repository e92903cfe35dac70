"""Why a launch failed or would fail: what diagnosis and preflight hand to the planner."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal


class Category(Enum):
    KV_CACHE = "kv-cache"
    WEIGHTS_MEMORY = "weights-memory"
    DEVICE_MEMORY = "device-memory"
    HOST_RESOURCES = "host-resources"
    PARALLEL_LAYOUT = "parallel-layout"
    ATTENTION_BACKEND = "attention-backend"
    SPECULATIVE = "speculative"
    KERNEL = "kernel"
    COMMUNICATION = "communication"
    INSTALL = "install"
    HARDWARE = "hardware"
    MODEL = "model"
    ARGUMENTS = "arguments"
    NETWORK = "network"
    CRASH = "crash"
    HANG = "hang"
    UNKNOWN = "unknown"


class Phase(Enum):
    """Where a launch is. vLLM can skip or repeat a phase."""

    IMPORTING = "importing"
    CONFIGURING = "configuring"
    STARTING_ENGINE = "starting-engine"
    LOADING = "loading"
    PROFILING = "profiling"
    COMPILING = "compiling"
    WARMING_UP = "warming-up"
    CAPTURING = "capturing"
    STARTING_API = "starting-api"
    SERVING = "serving"


class Outlook(Enum):
    """What the same command would do next time."""

    REPEATS = "repeats"
    """Fail again. A fallback is tried at once; without one, a person must act (exit 78)."""
    MAY_PASS = "may-pass"
    """Perhaps work. It is relaunched unchanged first, and a fallback applies when the cause returns."""
    CONTENDED = "contended"
    """Fail while something else holds a resource. A fallback is tried at once but never remembered (exit 75)."""
    DEVICE_LOST = "device-lost"
    """Fail until the device is reset, so relaunching here is useless (exit 75 at once)."""


class Mark(Enum):
    """What diagnosis tells the planner about one failure. The state folder stores these among a cause's values."""

    LASTING = "lasting"
    """It will return after a restart, although the server was ready."""
    NAMED_FOR_A_FLAG = "by_flag"
    """A flag decided its entry or its ladder, so without that flag the same error gets another."""
    TRACED_TO_A_COMPONENT = "crashed_in"
    """A known failure, whose frames or words show the component that it struck."""
    UNRECOGNISED = "unrecognised"
    """No entry knows the error; it only bears the name of the component that raised it."""


@dataclass(frozen=True)
class Evidence:
    text: str
    line: int | None = None
    """1-based; None for a fact that no log states."""


@dataclass(frozen=True)
class Cause:
    id: str
    category: Category
    summary: str
    advice: str
    evidence: tuple[Evidence, ...] = ()
    fallbacks: tuple[str, ...] = ()
    """Ids of the fallbacks that can cure it, best first."""
    values: Mapping[str, str] = field(default_factory=dict)
    """Figures and names that fallbacks need, such as `fit_length`."""
    outlook: Outlook = Outlook.REPEATS
    phase: Phase | None = None

    def marked(self, mark: Mark) -> "Cause":
        return replace(self, values={**self.values, mark.value: "yes"})

    def has(self, mark: Mark) -> bool:
        return mark.value in self.values

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "category": self.category.value,
            "summary": self.summary,
            "advice": self.advice,
            "evidence": [{"line": item.line, "text": item.text} for item in self.evidence],
        }


@dataclass(frozen=True)
class Note:
    """What a rule, or the reader of a model's files, notes before a launch."""

    rule: str
    facts: str
    proven: bool
    values: Mapping[str, object] = field(default_factory=dict)
    """What the words and the fallbacks need to know."""
    hint: str = ""
    """Advice for this case, put ahead of the general advice."""


@dataclass(frozen=True)
class Finding:
    """A cause found before launching. Fatal means that the command would fail as it stands, curable or not."""

    cause: Cause
    severity: Literal["fatal", "warning"]
