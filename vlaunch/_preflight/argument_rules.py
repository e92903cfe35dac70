"""Rules about what was typed: flags and variables."""

import re
from collections.abc import Iterator

from vlaunch._catalogue import Note
from vlaunch._command import Launch
from vlaunch._command.arguments import POSITIONAL, Argument
from vlaunch._command.flags import exactly
from vlaunch._command.removed import removed_names, replacement_for
from vlaunch._command.secrets import NAMES
from vlaunch._command.values import parse_integer
from vlaunch._facts import Facts
from vlaunch._facts.parser import serves_http
from vlaunch._text import DASHES

_VLLM_VARIABLES = ("VLLM_", "CUDA_", "HIP_", "ROCR_", "HSA_", "NCCL_", "HF_", "PYTORCH_", "OMP_")
_QUOTES = "“”„‘’‚"
_NO_BREAK_SPACE = "\u00a0"
_TAKES_JSON = ("-config", "--hf-overrides", "--limit-mm-per-prompt", "--mm-processor-kwargs")
_TAKES_NO_TEXT = ("-dtype", "-parallel-size", "--max-model-len", "--max-num-seqs", "--gpu-memory-utilization", "--port")


def typography(launch: Launch, facts: Facts) -> Iterator[Note]:
    """Values are never shown: with a broken flag before it, a secret would not be recognized as one."""
    for argument in launch.command.typed:
        yield from _pasted_argument(argument, launch)
    if _is_quoted(launch.command.model or "") and not facts.model.revision:
        yield Note("command:typography", "The model's name includes typographic quotes.", True)
    for name, value in launch.environment.items():
        if name.startswith(_VLLM_VARIABLES) and _is_quoted(value):
            yield Note("command:typography", f"The value of {name} includes typographic quotes.", False)


def ignored_config(launch: Launch, facts: Facts) -> Iterator[Note]:
    if launch.command.has("--config") and launch.command.config_argument is None:
        detail = "vLLM accepts this spelling of --config, but does not load the file."
        yield Note("command:config-spelling", detail, False)


def batch(launch: Launch, facts: Facts) -> Iterator[Note]:
    command = launch.command
    tokens, sequences, length = (command.integer(f"--max-{n}") for n in ("num-batched-tokens", "num-seqs", "model-len"))
    if not tokens or tokens < 0:
        return
    start = f"--max-num-batched-tokens is {tokens}"
    # Earlier versions chunk whatever the flag says.
    unchunked = command.enabled("--enable-chunked-prefill") is False and facts.release.since("0.16")
    if unchunked and length and tokens < length:
        detail = f"{start}, and without chunked prefill it must hold the context of {length}."
        yield Note("command:small-batch", detail, True, {"min_batch": length, "length": length, "fit_length": tokens})
    elif sequences and tokens < sequences:
        yield Note("command:small-batch", f"{start}, below --max-num-seqs of {sequences}.", True, {"max_seqs": tokens})


def adapters(launch: Launch, facts: Facts) -> Iterator[Note]:
    """vLLM finds this out last of all, once the model is loaded."""
    command = launch.command
    if command.get("--lora-modules") and not command.enabled("--enable-lora") and serves_http(launch):
        detail = "--lora-modules is given without --enable-lora."
        yield Note("command:adapters-without-lora", detail, facts.release.since("0.11"))


def removed_variables(launch: Launch, facts: Facts) -> Iterator[Note]:
    if variables := [name for name in removed_names(launch, facts.release.number) if not name.startswith("-")]:
        strict = bool(launch.command.enabled("--fail-on-environ-validation"))
        names = (f"{name} (use {new})" if (new := replacement_for(name)) else name for name in variables)
        detail = f"vLLM {facts.release.number} does not read {', '.join(names)}."
        yield Note("variable:removed", detail, strict, {"variable": " ".join(variables)})


def refused_variables(launch: Launch, facts: Facts) -> Iterator[Note]:
    for name, entry in NAMES["refused"].items():
        if facts.release.since(entry["since"]) and (value := launch.variable(name)) not in (None, entry.get("except")):
            yield Note(
                "variable:refused", f"{name} is {value or 'empty'}, but {entry['why']}.", True, {"variable": name}
            )


def port_variable(launch: Launch, facts: Facts) -> Iterator[Note]:
    if (value := launch.variable("VLLM_PORT")) is not None and parse_integer(value) is None:
        yield Note("variable:port", f"VLLM_PORT is {value or 'empty'}, not a number.", True, {"variable": "VLLM_PORT"})


def near_misses(launch: Launch, facts: Facts) -> Iterator[Note]:
    for name, meant in NAMES["near-misses"].items():
        if launch.variable(name) and launch.variable(meant) is None:
            yield Note("variable:near-miss", f"{name} is set, but the name that is read is {meant}.", False)


def visibility_conflict(launch: Launch, facts: Facts) -> Iterator[Note]:
    if facts.proven_platform in ("cuda", "cpu") and facts.build:
        return
    cuda, hip, rocr = (launch.variable(f"{name}_VISIBLE_DEVICES") for name in ("CUDA", "HIP", "ROCR"))
    if cuda and hip and cuda != hip:
        detail = f"HIP_VISIBLE_DEVICES is {hip}, but CUDA_VISIBLE_DEVICES is {cuda}."
        yield Note("variable:visibility", detail, facts.proven_platform == "rocm" and facts.release.since("0.24"))
    elif rocr and (inner := hip or cuda):
        left = len(rocr.split(","))
        if any(index.isdecimal() and int(index) >= left for index in inner.split(",")):
            name = "HIP" if hip else "CUDA"
            detail = f"{name}_VISIBLE_DEVICES is {inner}, but counts from 0 among the {left} in ROCR_VISIBLE_DEVICES."
            yield Note("variable:visibility", detail, False)


def _pasted_argument(argument: Argument, launch: Launch) -> Iterator[Note]:
    name = argument.name
    if odd := re.search(f"[{DASHES}{_QUOTES}{_NO_BREAK_SPACE}]", argument.spelling):
        yield _broken_flag(argument.spelling, odd[0], True)
        return
    for value in argument.values:
        if re.match(f"[{DASHES}][{DASHES}-]?[a-z]", value):
            # vLLM takes one bare word, the model; a list takes any number, and the flag is then lost in silence.
            yield _broken_flag(value, value[0], name == POSITIONAL)
        elif name != POSITIONAL and value in launch.command.values(name):
            json_with_quotes = value.lstrip(_QUOTES).startswith("{") and any(quote in value for quote in _QUOTES)
            broken_json = name.endswith(_TAKES_JSON) and json_with_quotes and launch.command.json(name) is None
            if broken_json or _is_quoted(value):
                proven = exactly(name) is not None and (broken_json or name.endswith(_TAKES_NO_TEXT))
                yield Note("command:typography", f"The value of {name} includes typographic quotes.", proven)


def _broken_flag(word: str, character: str, proven: bool) -> Note:
    kinds = {DASHES: "a typographic dash", _QUOTES: "a typographic quote", _NO_BREAK_SPACE: "a no-break space"}
    kind = next(kind for characters, kind in kinds.items() if character in characters)
    flag = re.split(r"[=\s]", word)[0]
    return Note("command:typography", f"{flag} is typed with {kind} (U+{ord(character):04X}).", proven)


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] in _QUOTES and value[-1] in _QUOTES
