"""The fallbacks that translate flags, variables and ways of writing a value that vLLM has removed."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from vlaunch._command import Command, Launch
from vlaunch._command.removed import removals_by_name, removed_names, replacement_for
from vlaunch._planner.case import Case, knowledge, quoted
from vlaunch._planner.edits import UNSEEN, Edit, Option
from vlaunch._planner.policy import plain
from vlaunch._types.change import Change

# What pydantic reads as false.
_FALSE = ("false", "0", "0.0", "f", "n", "no", "off")


def untranslatable(now: Case) -> Iterator[str]:
    """For each rejected name that only a person can replace, a phrase that says so."""
    for name in _rejected_names(now):
        if name not in removals_by_name():
            yield f"{name} is not among the removed names that vlaunch knows, so it is not dropped"
        elif _replacements(now, name, _given_values(now, name)) is None:
            yield f"{name} can affect answers; in its place write {replacement_for(name)}"


def translate_removed_flags(now: Case) -> Iterator[Option]:
    """All of the rejected names or none: with one left, the next launch would fail the same way."""
    edits: list[Edit] = []
    unseen: list[Change] = []
    for name in _rejected_names(now):
        visible = now.launch.has(name)
        known = now.plan.command_known if name.startswith("-") else now.plan.environment_known
        if name not in removals_by_name() or (known and not visible):
            return
        values = _given_values(now, name)
        replacements = _replacements(now, name, values)
        if replacements is None:
            return
        edits += [Edit(name, None), *(edit for edit in replacements if not _is_given(now.command, edit))]
        if not visible:
            unseen.append(Change(name, " ".join(values) or UNSEEN, None))
    if edits:
        yield Option(tuple(edits), unseen=tuple(unseen))


def translate_old_value(now: Case) -> Iterator[Option]:
    flag = now.cause.values.get("refused_flag", "").partition("/")[0]
    if flag == "--limit-mm-per-prompt":
        yield Option(tuple(_limits_as_json(now, flag)))
    elif flag in knowledge()["removed-keys"]:
        renamed = tuple(_compilation_as_json(now, flag)) if flag == "--compilation-config" else ()
        dropped = _without_removed_keys(now, flag)
        yield replace(dropped, edits=(*renamed, *dropped.edits))


def _limits_as_json(now: Case, flag: str) -> Iterator[Edit]:
    pairs = now.command.get(flag) or ""
    if re.fullmatch(r"\w+=\d{1,9}(,\w+=\d{1,9})*", pairs):
        limits = {kind: int(count) for kind, count in (pair.split("=") for pair in pairs.split(","))}
        yield Edit(flag, json.dumps(limits))


def _compilation_as_json(now: Case, flag: str) -> Iterator[Edit]:
    """A bare level, or else old keys. What the user wrote in the new spelling wins."""
    if (level := now.command.get(flag) or "") in ("0", "1", "2", "3"):
        yield Edit(flag, json.dumps({"level" if now.facts.release.before("0.11.1") else "mode": int(level)}))
    for old, names in knowledge()["renamed-keys"].items():
        if (value := now.key(f"{flag}.{old}")) is not None and now.accepts(f"{flag}.{names[0]}"):
            yield Edit(flag, None, old)
            kept = (new for new in names if not _is_gone(now, flag, new))
            yield from (Edit(flag, value, new) for new in kept if now.key(f"{flag}.{new}") is None)


def _without_removed_keys(now: Case, flag: str) -> Option:
    edits, costs, instead = [], [], dict[str, str]()
    for old, entry in knowledge()["removed-keys"][flag].items():
        if (value := now.key(f"{flag}.{old}")) is not None and _is_gone(now, flag, old):
            is_off = str(value).lower() in _FALSE
            edits.append(Edit(flag, None, old))
            costs += [entry["cost"]] if "cost" in entry and not is_off else []
            instead = entry.get("false" if is_off else "true", {}) | instead
    edits += (Edit(flag, to, new) for new, to in instead.items() if now.key(f"{flag}.{new}") is None)
    return Option(tuple(edits), "; ".join(dict.fromkeys(costs)))


def _is_gone(now: Case, flag: str, key: str) -> bool:
    """The error knows better than a nightly's version. A key that it names dates those that went before, too."""
    removed, said = knowledge()["removed-keys"][flag], quoted(now.cause)
    if not (entry := removed.get(key)):
        return False
    named = (other["gone"] for name, other in removed.items() if plain(name.rpartition(".")[2]) in said)
    if any(Version(gone) >= Version(entry["gone"]) for gone in named):
        return True
    return now.facts.release.since(entry["gone"]) if now.facts.release.number else "cost" not in entry


def _rejected(now: Case) -> Command:
    return Command.parse(now.cause.values.get("flags", "").split())


def _rejected_names(now: Case) -> tuple[str, ...]:
    names = (*_rejected(now).flags, *now.cause.values.get("variable", "").split())
    return names or removed_names(now.launch, now.facts.release.number)


def _given_values(now: Case, name: str) -> tuple[str, ...]:
    """Where the command is unknown, vLLM's complaint quotes the values."""
    return _values(now.launch if now.launch.has(name) else Launch(_rejected(now)), name)


def _replacements(now: Case, name: str, values: tuple[str, ...]) -> list[Edit] | None:
    """None where there is no safe translation."""
    entry = removals_by_name()[name]
    if entry.drop or _has_no_effect(now, name, values):
        return []
    if values and values[0] in entry.cases:
        return [_edit(path, (value,)) for path, value in entry.cases[values[0]].items()]
    if entry.to is None or not values:
        return None
    if entry.value is not None:
        return [] if values == ("false",) else [_edit(entry.to, (entry.value,))]
    if name == "--cuda-graph-sizes" and len(values) == 1:  # A single number was the largest size.
        return [Edit("--max-cudagraph-capture-size", values)]
    return [_edit(entry.to, values)]


def _has_no_effect(now: Case, name: str, values: tuple[str, ...]) -> bool:
    if name == "--device":
        return values in (("auto",), ("cpu" if now.facts.platform == "cpu" else "cuda",))
    if name == "--calculate-kv-scales":
        return values == ("false",) or not (now.command.get("--kv-cache-dtype") or "").startswith("fp8")
    return False


def _edit(path: str, values: tuple[str, ...]) -> Edit:
    if "." not in path:
        return Edit(path, values)
    try:
        return Edit.at(path, json.loads(values[0]))
    except (ValueError, RecursionError):
        return Edit.at(path, values[0])


def _is_given(command: Command, edit: Edit) -> bool:
    """What the user wrote in the new spelling wins."""
    return edit.key in (command.json(edit.name) or {}) if edit.key else command.has(edit.name)


def _values(launch: Launch, name: str) -> tuple[str, ...]:
    """A switch has the value "true" or "false"."""
    if not name.startswith("-"):
        value = launch.variable(name)
        return (value,) if value else ()
    return launch.command.values(name) or ("false" if launch.command.enabled(name) is False else "true",)
