"""vLLM's reasons against each backend or kernel, which it lists when it has tried them all."""

import re
from collections.abc import Iterator
from itertools import islice
from textwrap import shorten

from vlaunch._catalogue.components import parts
from vlaunch._catalogue.pattern import Text, first_found

# For attention, experts and linear layers: where the list begins, and one name with its reason.
_LISTS = {
    re.compile(r"backend found.{0,2000}? Reasons: \{", re.DOTALL): re.compile(r"(\w{1,60}): \[([^]]{1,500})\]"),
    re.compile(r"Unsupported reasons: "): re.compile(r"backend: (\w{1,60}), reason: ([^;\n]{1,500})"),
    re.compile(r"linear layer\. Reasons:"): re.compile(
        r"^ *(\w{1,60}Kernel):? (?:cannot implement due to: )?(.{1,500})", re.MULTILINE
    ),
}
_WHOLE_ATTENTION_LIST = re.compile(r"No valid attention backend found.{0,2000}? Reasons: \{[^{}]{1,9000}\}")
_OF_THE_CHOSEN_BACKEND = re.compile(r"is not valid for this configuration\. Reason: \[([^]]{1,1500})\]")
_MOST_READ = 12000
_MOST_TOLD = 3
_LONGEST_REASON = 160


def no_attention_can_serve(message: str) -> bool:
    """Against each backend there is a reason that no setting lifts."""
    backends = attention_obstacles(message) if _WHOLE_ATTENTION_LIST.search(message) else []
    return bool(backends) and all(any(map(is_lasting, reasons)) for reasons in backends)


def attention_obstacles(message: str) -> list[list[str]]:
    """What stands against each attention backend that was tried, where the message has all of it."""
    listed = _WHOLE_ATTENTION_LIST.search(message)
    lists = [reason for _, reason in _refusals(listed[0])] if listed else _OF_THE_CHOSEN_BACKEND.findall(message)
    return [[reason.strip("'") for reason in reasons.split(", ")] for reasons in lists]


def telling_reasons(message: str) -> dict[str, str]:
    """Those that a person may be able to lift, as a value for the advice. In vLLM's list they are few and late."""
    first_with: dict[str, str] = {}
    for name, reason in _refusals(message):
        if not is_lasting(reason):
            # Between words, since a secret that is cut would no longer be recognised.
            first_with.setdefault(shorten(reason.strip(" ."), _LONGEST_REASON, break_on_hyphens=False), name)
    told = "; ".join(f"{name} ({reason})" for reason, name in islice(first_with.items(), _MOST_TOLD))
    return {"reasons": told} if told else {}


def _refusals(message: str) -> Iterator[tuple[str, str]]:
    for opening, item in _LISTS.items():
        if found := opening.search(message, 0, _MOST_READ):
            yield from item.findall(message, found.end(), _MOST_READ)


def is_lasting(reason: str) -> bool:
    return first_found(parts().lasting_reasons, Text(reason)) is not None
