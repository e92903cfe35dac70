"""Fallbacks for what vLLM's error itself names. Clients can forge log text, so only listed names are touched."""

import re
from collections.abc import Iterator

from vlaunch._command.secrets import masked
from vlaunch._logs.validation import without_echo
from vlaunch._planner.case import Case, group, is_among, knowledge
from vlaunch._planner.edits import Option, setting, unseen_removal

_NOT_A_NUMBER = ("for int() with base 10", "could not convert string to float")
_MISSING_MODULE = re.compile(r"no module named '([\w.]{1,200})'")
_COST = "vLLM's default may be slower"
_MOST_QUOTED = 3


def drop_rejected_setting(now: Case) -> Iterator[Option]:
    from vlaunch._catalogue.components import parts

    flag = now.cause.values.get("setting", "")
    is_needed = any(map(now.command.enabled, knowledge()["needed-by"].get(flag, ())))
    if flag in parts().settings and now.command.has(flag) and not is_needed:
        yield setting(flag, None, _COST)


def other_block_size(now: Case) -> Iterator[Option]:
    """Without a name: 64 is a multiple of what most backends take, and 256 of what all do; some take only 128."""
    named = now.count("block")
    for size in (named,) if named in (1, 16, 32, 64, 128, 256) else (64, 128, 256):
        yield setting("--block-size", size, "prompts are shared in other steps")


def larger_lora_rank(now: Case) -> Iterator[Option]:
    """A client can load an adapter too, and must not be able to take memory from the cache."""
    needed = now.count("rank")
    is_the_users = now.command.has("--lora-modules") or not now.plan.command_known
    if needed and is_the_users and needed > (now.command.integer("--max-lora-rank") or 0):
        ranks = [rank for rank in map(int, group("lora-ranks")) if rank >= needed]
        yield from (setting("--max-lora-rank", rank, "less memory for the KV cache") for rank in ranks[:1])


def follow_advice(now: Case) -> Iterator[Option]:
    """A variable that the error blames goes before one that it asks for is added."""
    from vlaunch._catalogue.components import parts

    def listed(key: str) -> list[tuple[str, str]]:
        words = (word.partition("=") for word in now.cause.values.get(key, "").split())
        return [(name, value) for name, _, value in words if is_among(name, parts().advisable)]

    for name, _ in listed("blamed"):
        if now.launch.has(name):
            yield setting(name, None, _COST)
    for name, value in listed("advised"):
        if name.startswith("--no-"):
            yield setting(name.replace("--no-", "--"), False, "may be slower")
        elif name.startswith("-") and not value:
            yield setting(name, True, "may be slower")
        elif value.isalnum() and not _is_futile(now, name, value):
            yield setting(name, value, "may be slower")
    if not now.plan.environment_known:
        yield from (unseen_removal(name, _COST) for name, _ in listed("blamed"))


def _is_futile(now: Case, name: str, value: str) -> bool:
    device = now.facts.arch or now.facts.build or now.facts.assumed.platform or ""
    futile = (advice for advice, devices in knowledge()["futile-advice"].items() if is_among(device, devices))
    return is_among(f"{name}={value}", futile)


def quoted_settings(now: Case) -> Iterator[str]:
    """For a message that quotes a value and not where it came from, a phrase that says which setting holds it."""
    text = " ".join(without_echo(item.text) for item in now.cause.evidence).lower()
    given = {flag: now.command.get(flag) for flag in now.command.flags if not is_among(flag, group("always-quoted"))}
    given |= {name: value for name, value in now.launch.environment.items() if is_among(name, group("own-variables"))}
    public = {name: value for name, value in given.items() if value and masked(name, value) == value}
    names = [name for name, value in public.items() if name.lower() not in text and _stands_in(value, text)]
    if names:
        yield f"the message quotes the value of {' and '.join(names[:_MOST_QUOTED])}"


def _stands_in(value: str, text: str) -> bool:
    """As a whole word or path. Numbers and words such as `auto` are in any message."""
    word = value.lower()
    if any(f"{refusal}: {word!r}" in text for refusal in _NOT_A_NUMBER):
        return True
    # Of a class's dotted name, Python quotes the part that it could not import.
    if any(re.match(rf"{re.escape(module)}[.:]\w", word) for module in _MISSING_MODULE.findall(text)):
        return True
    if word not in text or word in group("common-values") or not re.search(r"[a-z]{2}", word):
        return False
    return re.search(rf"(?<![\w./-]){re.escape(word)}(?![\w-])", text) is not None
