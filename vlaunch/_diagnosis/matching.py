"""Which signature one incident has, judged on its own."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, filterfalse, islice, pairwise, takewhile

from vlaunch._catalogue.catalogue import Catalogue
from vlaunch._catalogue.pattern import Found, Text, first_found
from vlaunch._catalogue.signature import Entry, Role, Scene, Trait
from vlaunch._command import Command
from vlaunch._command.command import PLAIN_CACHES
from vlaunch._diagnosis.markers import load_markers
from vlaunch._diagnosis.transcript import Incident
from vlaunch._logs import Record, Report, only_announces
from vlaunch._logs.validation import counts_faults, states_a_fault, without_echo
from vlaunch._types.cause import Category, Evidence, Phase

_UNKNOWN = "log:any-exception"
_SPECULATIVE_FLAGS = ("--speculative-model", "--spec-method", "--spec-model")
_MAX_EVIDENCE = 900
# Long messages go on to list every architecture or backend there is, and a guess would find its word among them.
_GUESS_REACH = 240
_OF_KERNELS = (Category.KERNEL, Category.ATTENTION_BACKEND)
_NATIVE = (*_OF_KERNELS, Category.DEVICE_MEMORY, Category.COMMUNICATION)
# A kernel speaks of its own arguments in the words of these, such as "checkpoint" and "world_size".
_ABOUT_THE_LAUNCH = (Category.MODEL, Category.ARGUMENTS, Category.PARALLEL_LAYOUT)
# What a message lists beside the fault: the names that would be right, and pydantic's echo of all settings.
_ASIDE = re.compile(
    r"(?:\(choose from |Input should be (?=')|(?:[Ee]xpected|[Mm]ust be) one of:? |Valid options are: "
    r"|Expected (?=\w{1,40}, \w{1,40}, ))"
    r"([^.=]{1,1500})|input_value=ArgsKwargs(.{1,200})"
)
_VLLM_IMPORT = "/vllm/__init__.py:<module>"
_TORCH_IMPORT = re.compile(r"/torch/_(?:inductor|dynamo)/[\w/]{1,200}\.py:<module>$")
_BOILERPLATE = "Set TORCHDYNAMO_VERBOSE"
_SEQUELS = ("assert ", "what():")


@dataclass(frozen=True)
class Match:
    signature: Entry
    incident: Incident
    scene: Scene
    values: dict[str, str]
    evidence: tuple[Evidence, ...]


def scene_of(command: Command | None) -> Scene:
    """What all failures of one launch share."""
    flags = frozenset(command.flags if command else ())
    idle = frozenset(flag for flag in flags if command and command.is_idle(flag))
    implied = () if flags.isdisjoint(_SPECULATIVE_FLAGS) else ("--speculative-config",)
    return Scene(Text(""), Text(""), None, flags.union(implied), idle)


def with_logged_cache(launch: Scene, cache_type: str | None) -> Scene:
    """A checkpoint that asks for a quantized cache has the effect of the flag."""
    flag = set() if cache_type in PLAIN_CACHES else {"--kv-cache-dtype"}
    return replace(launch, flags=launch.flags | flag, idle_flags=launch.idle_flags - flag)


def match_incident(incident: Incident, catalogue: Catalogue, launch: Scene, implied: Phase | None) -> Match | None:
    """None for a plain line that no signature knows. An exception always matches, at worst as unknown."""
    chain = [*filterfalse(_is_a_first_try, incident.report.earlier), incident.report]
    frames = "".join(f"{frame}\n" for report in reversed(chain) for frame in report.frames or report.nearby_frames)
    phase = _place(incident.phase, load_markers().phase_of(frames)) or implied
    text = Text(" ".join(_joined(report.lines) for report in chain))
    scene = replace(launch, text=text, frames=Text(frames), phase=phase)
    readings = [(report, *_read(report, catalogue, scene)) for report in chain]
    known = [(signature, report, found) for report, signature, found in readings if signature and found]
    if not known:
        return None
    signature, report, found = min(known, key=lambda reading: _strength(reading[0]))
    values = {}
    for pattern in reversed(signature.values):
        if extra := pattern.search(scene.text):
            values.update(extra.values)
    others = [
        quote(other.lines, hit.start)
        for kind, other, hit in reversed(known)
        if other is not report and kind.role is not Role.WRAPPER
    ]
    opening, closing = quote(report.lines, found.start), quote(report.lines, found.end - 1)
    stated = [quote([line]) for line in _statement(report)]
    only_counts = counts_faults(opening.text) and not is_unfinished(report)
    own = [*stated, opening] if only_counts else [opening, *stated]
    if closing.line != opening.line:
        own.append(closing)
    if report.asserted_at:
        own.append(quote([report.asserted_at]))
    return Match(signature, incident, scene, values | found.values, (*own[:2], *others, *own[2:]))


def match_complaint(incident: Incident, catalogue: Catalogue, launch: Scene, *, alone: bool) -> Match | None:
    """A plain line that says that something failed, in words by which a guess knows a kernel or a library.

    Where such lines are all there is, they are an error's message without its traceback, and any guess may know it.
    """
    report, lists = incident.report, load_markers().lists
    text = Text(report.first.text[:_GUESS_REACH])
    signs = (*lists["complaints"], *(lists["demands"] if alone else ()))
    complains, goes_on = (any(word in text.folded for word in words) for words in (signs, lists["recoveries"]))
    if report.is_exception or report.first.level == "WARNING" or report.in_warning or goes_on or not complains:
        return None
    scene = replace(launch, text=text, phase=incident.phase)
    is_an_assertion = alone and text.folded.startswith("assert")
    guesses = _guesses(report, text.original, catalogue, scene)
    guesses = (guess for guess in guesses if is_an_assertion or _is_known_by_words(guess))
    guess = next((guess for guess in guesses if alone or guess.category in _NATIVE), None)
    return Match(guess, incident, scene, {}, (quote([report.first]),)) if guess else None


def is_a_bare_message(incidents: Sequence[Incident]) -> bool:
    """No logger wrote any of the lines, and none says that vLLM goes on."""
    lines, recoveries = [incident.report.first for incident in incidents], load_markers().lists["recoveries"]
    return not any(line.level or any(word in line.text.lower() for word in recoveries) for line in lines)


def _is_known_by_words(guess: Entry) -> bool:
    return bool(guess.patterns or (guess.when and guess.when.text))


def is_unfinished(report: Report) -> bool:
    """Pydantic names the fault only on the lines after the exception's own."""
    return counts_faults(report.first.text) and not any(states_a_fault(line.text) for line in report.lines)


def _is_a_first_try(report: Report) -> bool:
    caught_in = "".join(report.frames[:1])
    is_a_try = caught_in.endswith(load_markers().lists["name-or-path-frames"])
    return is_a_try and not any(frame.endswith(":<module>") for frame in report.frames)


def _place(logged: Phase | None, framed: Phase | None) -> Phase | None:
    """Frames refine a phase of start-up, but warm-up and serving share code, so there the log knows better."""
    return logged if logged and Phase.SERVING in (logged, framed) else framed or logged


def _strength(signature: Entry) -> tuple[bool, int, bool]:
    return not signature.from_user, signature.role.rank, signature.detector == _UNKNOWN


def _read(report: Report, catalogue: Catalogue, scene: Scene) -> tuple[Entry | None, Found | None]:
    statement = _statement(report)
    head = report.lines[: report.lines.index(statement[0]) + 1]
    candidates = [signature for signature in catalogue if signature.role is not Role.GUESS]
    # What follows an unprefixed exception may be another program's output, so its own line is asked first.
    opening = _joined(head)
    signature, found = _first_match(candidates, opening, scene)
    if len(head) < len(report.lines):
        further = [other for other in candidates if other.from_user or _says_more(other, signature)]
        whole = _first_match(further, _joined(report.lines), scene)
        signature, found = whole if whole[0] else (signature, found)
    if signature or not report.is_exception:
        return signature, found
    start = len(opening) - len(_single_spaced(head[-1]))
    return next(_guesses(report, opening, catalogue, scene)), Found(start, start + 1, {})


def _says_more(other: Entry, signature: Entry | None) -> bool:
    """A wrapper's words after an exception's own line are the next message, and no part of this one."""
    if not signature:
        return other.role is not Role.WRAPPER
    return other.role is Role.CAUSE and signature.role is Role.SYMPTOM


def _first_match(signatures: Sequence[Entry], message: str, scene: Scene) -> tuple[Entry | None, Found | None]:
    text = Text(message)
    for signature in signatures:
        found = first_found(signature.patterns, text)
        if found and _applies(signature, scene):
            return signature, found
    return None, None


def _applies(signature: Entry, scene: Scene) -> bool:
    if Trait.FITS_ANY_CONNECTION in signature.traits and _calls_a_peer(scene):
        return False
    if first_found(signature.unless, scene.text):
        return False
    # An import on the way does not name a failure, though a case may cure one that it meets, such as a full disk.
    when = signature.when
    return not when or signature.meets(when, scene if signature.from_user else scene.without_imports)


def _calls_a_peer(scene: Scene) -> bool:
    """A download can happen inside a Ray task or a connector, and is the hub's all the same."""
    lists, frames = load_markers().lists, scene.frames.folded
    names_the_hub = any(word in frames or word in scene.text.folded for word in lists["hub-words"])
    return not names_the_hub and any(name in frames for name in lists["peer-clients"])


def _guesses(report: Report, message: str, catalogue: Catalogue, scene: Scene) -> Iterator[Entry]:
    """Best first. Words decide early only for a guess that also knows frames: those words name its own code."""
    guesses = [signature for signature in catalogue if signature.role is Role.GUESS and _applies(signature, scene)]
    words = Text(without_echo(message[:_GUESS_REACH]))
    by_words = [guess for guess in guesses if first_found(guess.patterns, words)]
    if scene.refuses_settings:
        by_words = [guess for guess in by_words if guess.category not in _OF_KERNELS]
    frames = _telling_frames(report)
    if any(place in frame for frame in frames[-1:] for place in load_markers().lists["kernel-frames"]):
        by_words = [guess for guess in by_words if guess.fallbacks or guess.category not in _ABOUT_THE_LAUNCH]
    conditions = [(guess, guess.when) for guess in guesses if guess.when and not guess.patterns and not guess.frames]
    by_phase = [guess for guess, when in conditions if when.phases]
    yield from (guess for guess, when in conditions if when.frames)
    yield from (guess for guess in by_words if guess.frames)
    for frame in map(Text, reversed(frames)):
        yield from (guess for guess in guesses if first_found(guess.frames, frame))
    yield from (by_phase + by_words) if scene.phase is Phase.SERVING else (by_words + by_phase)
    yield from (guess for guess, _ in conditions)
    yield catalogue.found_by(_UNKNOWN)


def _telling_frames(report: Report) -> list[str]:
    """The top level of a program, or of code that is not installed, must not look like the import of a library.

    Importing vLLM imports PyTorch's compiler, and that must not look like a compilation.
    """
    programs = load_markers().lists["program-files"]
    importing = report.frames if any(frame.endswith(_VLLM_IMPORT) for frame in report.frames) else ()
    imports = (depth for depth, frame in enumerate(importing, 1) if _TORCH_IMPORT.search(frame))
    return [
        frame.removesuffix("<module>") if (report.traced and not depth) or any(map(frame.count, programs)) else frame
        for depth, frame in enumerate(report.frames[: max(imports, default=None)])
    ]


def _statement(report: Report) -> list[Record]:
    """The lines that say what went wrong: the first, unless it only announces what follows."""
    first, *rest = report.lines
    if rest and counts_faults(first.text):
        stated = [line for line in rest if states_a_fault(line.text)]
        # A fault of one field has that field's name on the line above.
        return [*stated[:1], rest[0]] if stated else rest[:1]
    rest = [line for line in rest if not line.text.startswith(_BOILERPLATE)]
    if rest and (only_announces(first.text) or report.asserted_at or rest[0].text.startswith(_SEQUELS)):
        return [rest[0], first]
    return [first, *islice(_continuation(report.lines), 2)]


def _continuation(lines: Sequence[Record]) -> Iterator[Record]:
    """PyTorch's checks give the function and the file first, and the reason after a comma."""
    pairs = takewhile(lambda pair: pair[0].text.endswith(","), pairwise(lines))
    return (following for _, following in pairs)


def _joined(lines: Sequence[Record]) -> str:
    """With asides blanked, or signatures would find their words among them."""
    return " ".join(_ASIDE.sub(_blanked, _single_spaced(line)) for line in lines)


def _single_spaced(line: Record) -> str:
    return " ".join(line.text.split())


def _blanked(found: re.Match[str]) -> str:
    aside = (found[1] or found[2]).removesuffix("[type")
    start = found.start(found.lastindex or 0) - found.start()
    return found[0][:start] + " " * len(aside) + found[0][start + len(aside) :]


def quote(lines: Sequence[Record], position: int = 0) -> Evidence:
    """The line at this position of the joined text; of a long one, its start and the part around the position."""
    starts = [0, *accumulate(len(_single_spaced(line)) + 1 for line in lines[:-1])]
    index = bisect_right(starts, position) - 1
    text, offset = lines[index].text.strip(), position - starts[index]
    if len(text) > _MAX_EVIDENCE:
        third = _MAX_EVIDENCE // 3
        if offset > 2 * third:
            text = f"{text[:third]} ... {' '.join(text.split())[offset - third // 2 :]}"
        text = f"{text[:_MAX_EVIDENCE]} ..." if len(text) > _MAX_EVIDENCE else text
    return Evidence(text, lines[index].number)
