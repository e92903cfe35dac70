"""Keeping secrets out of free text: by value where they are known, and by the text around them where they are not."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from typing import Any

from vlaunch._command.launch import Launch
from vlaunch._command.secrets import MASK, URL_SECRETS, hidden_program, hidden_words, secrets_of

_QUOTED = r"""(?:'[^'\\\r\n]*(?:\\[^\r\n][^'\\\r\n]*)*'|"[^"\\\r\n]*(?:\\[^\r\n][^"\\\r\n]*)*"|\\"[^"\\\r\n]*\\")"""
# Words that stand where a value would but are none: Python's and JSON's constants, and placeholders in advice.
_NOT_A_VALUE = r"(?!(?:none|null|true|false)\b|[<$*]|\.\.\.|\xe2\x80\xa6)"
_BARE = _NOT_A_VALUE + r"""['"]?[^\s'"`,;&()\[\]{}\\]+"""
_ASSIGNED = (
    r"""(?:\\?['"] ?: ?|=|: (?=['"\[]|\S+\r?$))"""
    rf"(?P<secret>\[{_QUOTED}(?:, ?{_QUOTED})*|{_QUOTED}|{_BARE})"
)
# Prose such as "pass --api-key to vLLM" has a short plain word after the flag.
_WORD = rf"(?!-(?![a-z0-9][\w-]{{4}})|[a-z]{{1,11}}[.,:;)]?(?:\s|$)){_BARE}"
_AFTER_FLAG = rf"""(?: |['"], ?(?=['"][^-]))(?P<secret>{_QUOTED}(?: {_QUOTED})*|{_WORD}(?: {_WORD})*)"""
# A hyphen, or the last byte of a typographic dash.
_DASH = r"[-\x90-\x95]"
_QUALIFIER = r"(?:_(?!file|path|dir|name)[a-z0-9]{1,12})?"
_TOKEN_OWNERS = "|".join(f"(?<={owner}[_-]token)" for owner in ("hf", "hub", "api", "auth", "access", "session"))
# Each pattern is matched against lower-cased text and starts with a literal, which `re` finds at memory speed.
_PATTERNS = (
    rf"key(?:(?<=api[_-]key)|(?<=apikey)|(?<=secret[_-]key)|(?<=access[_-]key)|(?<=private[_-]key))s?"
    rf"{_QUALIFIER}{_ASSIGNED}",
    rf"""token(?:{_TOKEN_OWNERS}|(?<=['"]token)(?=\\?['"])){_QUALIFIER}{_ASSIGNED}""",
    rf"secret{_ASSIGNED}",
    rf"passw(?:or)?d{_ASSIGNED}",
    rf"key(?<={_DASH}api[_-]key){_AFTER_FLAG}",
    rf"token(?<={_DASH}hf[_-]token){_AFTER_FLAG}",
    r"""proxy['"]?(?:=|: )['"]?[\w.%+-]{0,256}:(?P<secret>[^/\s'"]{1,256})@""",
    rf"watermark[_-]?config[^\r\n]{{0,200}}?\bkey(?:\\?['\"]? ?[:=] ?| )(?P<secret>{_QUOTED}|\d+)",
    r"bearer [ ]{0,7}(?P<secret>(?![a-z]{1,15}\b(?![-.~+/=]\w))[\w.~+/=-]{6,})",
    r"(?P<secret>hf_(?<!\whf_)[a-z0-9]{30,})",
    *URL_SECRETS,
)
_SHORT_LEADS = (
    *("api[_-]key ", "hf[_-]token ", "bearer ", r":(?=[^\s@]{1,7}@)"),
    *(rf"""{name}(?:['"]?(?:: ?|=)['"]?)""" for name in ("key", "token", "pass")),
)
# What `shell_line` writes for a secret, with the quotes beside it. Masking that would break the line.
_PLACEHOLDER = rb"""'?"\$\{\w{1,100}:\?\}"'?"""
# Ids and names are left alone: a short secret could be a part of one.
_TEXT_FIELDS = {"message", "summary", "advice", "text", "command", "from_", "to", "reason", "model", "cost", "values"}


class Redactor:
    """`Redactor()` knows no values and goes by patterns alone. Line breaks are never changed."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = frozenset(secrets) - {"", MASK}

    @classmethod
    def for_launch(cls, launch: Launch) -> "Redactor":
        command = launch.command
        variables = (*launch.inherited.items(), *launch.overrides.items())
        filed = command.config.arguments if command.config else ()
        return cls(secrets_of(filed, variables, command.args, command.program))

    @classmethod
    def for_words(cls, words: Sequence[str], env: Mapping[str, str]) -> "Redactor":
        """For input that may never become a launch: a message about it can quote a misplaced word."""
        return cls(secrets_of(variables=env.items(), words=words))

    def __or__(self, other: "Redactor") -> "Redactor":
        return Redactor(self._secrets | other._secrets)

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def data(self, data: bytes) -> bytes:
        """`data` holds whole lines."""
        lowered = data.lower()
        spans = [found.span() for text in self._needles if text in data for found in re.finditer(re.escape(text), data)]
        # Compiling every pattern takes longer than the rest of a start-up's redaction, so each waits for its cue.
        for cue, pattern in self._patterns:
            if cue in lowered:
                spans += [span for found in re.finditer(pattern, lowered, re.MULTILINE) for span in _values(found)]
        if spans and b':?}"' in data:
            kept = {at for found in re.finditer(_PLACEHOLDER, data) for at in range(*found.span())}
            spans = [span for span in spans if not all(at in kept for at in range(*span))]
        return _masked(data, spans) if spans else data

    def words(self, words: Sequence[str]) -> list[str]:
        return [self.text(word) for word in hidden_words(words)]

    def program(self, words: Sequence[str]) -> list[str]:
        """The words of the `command` setting."""
        informed = Redactor(self._secrets | secrets_of(program=words))
        return [informed.text(word) for word in hidden_program(words)]

    def record(self, value: Any, is_text: bool = False) -> Any:
        """A whole event or record."""
        if isinstance(value, str):
            return self.text(value) if is_text else value
        if isinstance(value, tuple):
            return tuple(self.record(item, is_text) for item in value)
        if isinstance(value, Mapping):
            return {key: self.record(item, is_text) for key, item in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            names = (part.name for part in fields(value))
            return replace(value, **{name: self.record(getattr(value, name), name in _TEXT_FIELDS) for name in names})
        return value

    @cached_property
    def _needles(self) -> set[bytes]:
        lines = {line for secret in self._secrets for form in _forms(secret) for line in form.splitlines()}
        return {line.encode(errors="surrogatepass") for line in lines if _is_distinctive(line)}

    @cached_property
    def _patterns(self) -> list[tuple[bytes, bytes]]:
        patterns = list(_PATTERNS)
        # A key such as "test" is masked only where the text says that it is one.
        if short := "|".join(re.escape(key.lower()) for key in self._secrets if re.fullmatch(r"[!-~]{1,7}", key)):
            patterns += [rf"{lead}(?P<secret>(?:{short})(?: (?:{short}))*)(?![\w-])" for lead in _SHORT_LEADS]
        return [(_cue(pattern), pattern.encode()) for pattern in patterns]


def _cue(pattern: str) -> bytes:
    """The literal text with which a pattern starts."""
    return re.split(r"[(\[]", pattern.removeprefix("(?P<secret>"), maxsplit=1)[0].replace("\\", "").encode()


def _forms(secret: str) -> set[str]:
    """The secret as typed, and as Python, JSON, both in turn, or a shell would quote it."""
    once = {secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]}
    twice = {form for text in once for form in (json.dumps(text)[1:-1], repr(text)[1:-1], repr(text + '"')[1:-2])}
    return once | twice | {secret.lstrip("-"), shlex.quote(secret + " ")[1:-2]}


def _is_distinctive(text: str) -> bool:
    """Whether finding it in unrelated text would be a coincidence."""
    return len(text.strip()) >= 8 or (len(text) >= 6 and text.isalnum() and not text.isalpha() and not text.isdigit())


def _values(found: re.Match[bytes]) -> Iterator[tuple[int, int]]:
    """The secret's place, less its quotes and brackets, so that the text around it keeps its syntax."""
    start, end = found.span("secret")
    quoted = list(re.finditer(_QUOTED.encode(), found["secret"])) if found["secret"][:1] in b"['\"\\" else []
    for item in quoted:
        quote = 2 if item[0].startswith(b"\\") else 1
        if len(item[0]) > 2 * quote:
            yield start + item.start() + quote, start + item.end() - quote
    if not quoted:
        yield start, end


def _masked(data: bytes, spans: list[tuple[int, int]]) -> bytes:
    pieces = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [data[done:start], MASK.encode()]
        done = max(done, end)
    return b"".join([*pieces, data[done:]])
