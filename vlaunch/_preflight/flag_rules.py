"""The flags, held against what the installed vLLM's own parser accepts."""

import json
import math
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, takewhile
from typing import Any

from vlaunch._catalogue import Note
from vlaunch._command import Command, Launch
from vlaunch._command.arguments import END_OF_FLAGS, is_flag
from vlaunch._command.flags import Kind, flag_table, resolve
from vlaunch._command.removed import removals_by_name, removed_names, replacement_for
from vlaunch._command.secrets import hidden_words
from vlaunch._command.values import parse_integer, parse_size
from vlaunch._facts import Facts
from vlaunch._facts.parser import Option, Parser, serves_http
from vlaunch._text import did_you_mean, hint_among

_MOST_SHOWN = 10
_KINDS = {"integer": "a whole number", "size": "a whole number, or one such as 32k or 4G", "number": "a number"}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
# Older versions check this one by hand, where it cannot be asked for.
_EVER_BOUNDED = {"--gpu-memory-utilization": {"le": 1.0}}


@dataclass
class _Given:
    """One flag with its words, as the installed parser groups them."""

    spelling: str
    """As it may be shown."""
    options: Sequence[Option]
    """Those that it could stand for."""
    key: str | None = None
    values: list[str] = field(default_factory=list)
    strays: int = 0
    """Bare words after it that it does not take."""


def unknown(launch: Launch, facts: Facts) -> Iterator[Note]:
    """Without the parser, only the flags that upstream is known to have removed."""
    if facts.parser:
        given = _grouped(launch.command, facts.parser)
        rejected = {item.spelling: item.options for item in given if item.spelling and len(item.options) != 1}
    elif (facts.install and facts.install.is_fork) or "--omni" in launch.command.args:
        return
    else:
        rejected = {name: () for name in removed_names(launch, facts.release.number) if name.startswith("-")}
    if rejected:
        vllm = f"vLLM {facts.release.number}" if facts.release.number else "This vLLM"
        shown = (name + _instead(name, meant, facts.parser) for name, meant in islice(rejected.items(), _MOST_SHOWN))
        yield Note("command:unknown-flag", f"{vllm} has no {', '.join(shown)}.", True, {"flags": " ".join(rejected)})


def misspelt(launch: Launch, facts: Facts) -> Iterator[Note]:
    """Where vLLM is only assumed, our own table stands in for it. A plugin or a later release may have any flag."""
    if facts.parser or not facts.install or facts.install.argv:
        return
    command, known = launch.command, flag_table().spellings[0]
    shown = {re.split(r"[=.\s]", word)[0].replace("_", "-") for word in hidden_words(command.expanded().args)}
    strange = [name for name in command.flags if name in shown and resolve(name).kind is Kind.UNKNOWN][:_MOST_SHOWN]
    if hints := {name: hint for name in strange if (hint := did_you_mean(name[:100], known))}:
        detail = " ".join(f"No vLLM that vlaunch knows has {name}{hint}" for name, hint in hints.items())
        yield Note("command:unknown-flag", detail, False, {"flags": " ".join(hints)})


def values(launch: Launch, facts: Facts) -> Iterator[Note]:
    if facts.parser and (problems := [*islice(_problems(launch.command, facts.parser), _MOST_SHOWN)]):
        yield Note("command:bad-value", " ".join(dict.fromkeys(problems)), True)


def parsers(launch: Launch, facts: Facts) -> Iterator[Note]:
    command, options = launch.command, facts.parser.options if facts.parser and serves_http(launch) else ()
    in_use = {
        "--tool-call-parser": command.enabled("--enable-auto-tool-choice") and not command.has("--tool-parser-plugin"),
        "--reasoning-parser": not (
            command.has("--reasoning-parser-plugin")
            or "reasoning_parser_plugin" in (command.json("--structured-outputs-config") or {})
            or command.enabled("--skip-tokenizer-init")
            or command.enabled("--tokens-only")
        ),
    }
    wrong = [
        f"{option.name} has no {name!r}{hint_among(name, option.registered)}"
        for option in options
        if option.registered and not option.choices and option.kind == "text" and in_use.get(option.name)
        if (name := command.get(option.name)) and name not in option.registered and not _is_special(name, option)
    ]
    if wrong:
        yield Note("command:unknown-parser", " ".join(map(_sentence, wrong)), True)


def files(launch: Launch, facts: Facts) -> Iterator[Note]:
    lasting = not facts.surroundings.files_have_served
    for flag in facts.surroundings.missing_files:
        rule = "command:missing-template" if flag == "--chat-template" else "command:missing-file"
        yield Note(rule, f"{flag} names {launch.command.get(flag)}, which does not exist.", lasting)
    if fault := facts.surroundings.certificate_fault:
        detail = f"The certificate and its key do not load: {fault.reason}."
        yield Note("command:certificate", detail, lasting and fault.is_certain)


def ignored_cache_size(launch: Launch, facts: Facts) -> Iterator[Note]:
    flag, release = "--kv-cache-memory-bytes", facts.release
    if facts.proven_platform == "cpu" and release.since("0.11") and release.before("0.17") and launch.command.get(flag):
        yield Note("command:no-effect", f"On a CPU, vLLM {release.number} does not read {flag}.", False)


def _grouped(command: Command, parser: Parser) -> list[_Given]:
    """The first holds only the bare words ahead of any flag."""
    filed = command.config.arguments if command.config and command.config_argument else ()
    words = [*(word for argument in filed for word in argument.words), *command.args]
    # vLLM puts the file's words behind the model, so a list at the file's end does not swallow it.
    if filed and not is_flag(command.args[0]):
        words.insert(0, words.pop(len(words) - len(command.args)))
    table = {spelling: option for option in parser.options for spelling in option.spellings}
    matching = lru_cache(maxsize=None)(lambda spelling: _matching(spelling, table))
    given, room = [last := _Given("", ())], 0.0
    pairs = takewhile(lambda pair: pair[0] != END_OF_FLAGS, zip(words, hidden_words(words), strict=True))
    for word, shown in pairs:
        if not is_flag(word) or re.match(r"-\.?\d", word):
            last.values += [word] if room else []
            last.strays += not room
            room = max(0, room - 1)
            continue
        head, equals, attached = word.partition("=")
        spelling, dot, key = head.partition(".")
        spelling = spelling.replace("_", "-")
        name, values = re.split(r"[=.\s]", shown)[0].replace("_", "-"), [attached] if equals else []
        if spelling not in table and word[1] != "-" and (word[:2] == "-O" or word[:2] in table or matching(spelling)):
            # Versions differ in what they make of `-O3`, and a value may be joined to a one-letter flag.
            given.append(last := _Given(name, [Option((spelling,), "?")]))
            room = 1
        elif dot:
            # vLLM takes these out before it parses, so the flag ahead of one goes on after it.
            values = values or [value for value, _ in islice(pairs, 1)]
            given.append(_Given(name, matching(spelling), key, values))
        else:
            given.append(last := _Given(name, matching(spelling), None, values))
            count = last.options[0].count if len(last.options) == 1 else "*"
            room = 0 if equals else 1 if count == "?" else int(count) if count.isdecimal() else math.inf
    return given


def _matching(spelling: str, table: dict[str, Option]) -> list[Option]:
    if spelling in table:
        return [table[spelling]]
    return [*{option.name: option for known, option in table.items() if known.startswith(spelling)}.values()]


def _instead(name: str, meant: Sequence[Option], parser: Parser | None) -> str:
    if name in removals_by_name():
        return f" (use {new})" if (new := replacement_for(name)) else ""
    if meant:
        return f" (it could be {', '.join(option.name for option in meant)})"
    spellings = [spelling for option in (parser.options if parser else ()) for spelling in option.spellings]
    other_dashes = [spelling for spelling in spellings if spelling.lstrip("-") == name.lstrip("-")]
    near = did_you_mean(name[:100], other_dashes or spellings)
    return near and f" ({near[2:]})"


def _problems(command: Command, parser: Parser) -> Iterator[str]:
    given = _grouped(command, parser)
    known = [(item, item.options[0]) for item in given if len(item.options) == 1]
    last = {option.name: item for item, option in known}
    for item, option in known:
        if problem := _problem(item, option, is_last=last[option.name] is item):
            yield _sentence(f"{option.name} {problem}")
        elif option.needs and option.needs not in last and command.enabled(option.name):
            yield f"{option.name} needs {option.needs}."
    if sum(item.strays for item in given) > parser.positionals:
        # The words are not shown: one could be a secret that has lost its flag.
        item = next(item for item in reversed(given) if item.strays)
        is_switch = [option.count for option in item.options] == ["0"]
        place = f"after {item.spelling}" if item.spelling else "ahead of the flags"
        yield f"There is a word too many {place}{', which takes no value' * is_switch}."


def _problem(item: _Given, option: Option, is_last: bool) -> str | None:
    """It continues a sentence that starts with the flag."""
    if option.count == "0":
        return "takes no value" if item.values or item.key is not None else None
    if not item.values and (option.count not in ("?", "*") or item.key is not None):
        return "needs a value"
    if item.key is not None:
        path: Any = None
        for part in reversed(item.key.removesuffix("+").split(".", 8)):
            path = {part: path}
        return _unknown_key(path, option.keys)
    problems = (_value_problem(value, option, is_last) for value in item.values if not _is_special(value, option))
    return next(filter(None, problems), None)


def _value_problem(value: str, option: Option, is_last: bool) -> str | None:
    if option.kind == "json" or (option.kind == "json-or-text" and re.fullmatch(r"(?s)\s*\{.*\}\s*", value)):
        return _json_problem(value, option)
    number, shown = _number(value, option.kind), hidden_words([option.name, value[:100]])[1]
    if option.kind in _KINDS and number is None:
        return f"takes {_KINDS[option.kind]}, not {shown!r}"
    name = value.lower().replace("-", "_") if option.kind == "name" else value
    if option.choices and (name if number is None else str(number)) not in option.choices:
        return f"has no {shown!r}{hint_among(shown, option.choices)}"
    # The parser converts every occurrence, but only the last reaches the configuration.
    bounds = option.bounds or _EVER_BOUNDED.get(option.name, {})
    if is_last and number is not None and not all(getattr(operator, test)(number, at) for test, at in bounds.items()):
        allowed = " and ".join(f"{_BOUNDS[test]} {at:g}" for test, at in bounds.items())
        percent = f"; did you mean {number / 100:g}?" if bounds.get("le") == 1 and 1 < number <= 100 else ""
        return f"must be {allowed}, not {shown}{percent}"
    return None


def _number(value: str, kind: str) -> float | None:
    if kind == "number":
        with suppress(ValueError):
            return float(value)
    return parse_size(value) if kind == "size" else parse_integer(value) if kind == "integer" else None


def _json_problem(value: str, option: Option) -> str | None:
    # Some flags take a size such as 80m where JSON has a number. In a string, losing the letter does no harm.
    sizes_as_numbers = re.sub(r"(?<=\d)[kmgtKMGT](?=\s*[,}\]])", " ", value)
    try:
        return _unknown_key(json.loads(sizes_as_numbers), option.keys)
    except json.JSONDecodeError as error:
        return f"takes JSON, and at character {error.pos + 1} this is not: {error.msg.lower()}"
    except (RecursionError, ValueError):
        return None


def _unknown_key(value: object, keys: dict[str, Any] | None, path: str = "") -> str | None:
    for key, inner in value.items() if isinstance(value, dict) and keys else ():
        assert keys
        if key not in keys:
            return f"has no key {path + key[:100]!r}{hint_among(key[:100], keys)}"
        if problem := _unknown_key(inner, keys[key], f"{path}{key}."):
            return problem
    return None


def _is_special(value: str, option: Option) -> bool:
    return value.strip().lower() in map(str.lower, option.special)


def _sentence(text: str) -> str:
    return text if text.endswith("?") else f"{text}."


RULES = (unknown, misspelt, values, parsers, files, ignored_cache_size)
