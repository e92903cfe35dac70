"""Fallbacks that need less memory or claim more of it. Each yields its options, mildest first."""

from collections.abc import Iterator
from math import ceil, floor, inf

from vlaunch._planner.case import AUTO_LENGTH, LENGTH, Case, cache_room, first_choice, quoted
from vlaunch._planner.edits import Option, setting
from vlaunch._types.cause import Category

_SHARE = "--gpu-memory-utilization"
_SEQUENCES = "--max-num-seqs"
_BATCH = "--max-num-batched-tokens"
_BLOCKS = "--num-gpu-blocks-override"
# These help a short KV cache only by leaving it more of the device.
_MAKING_ROOM = (
    "fewer-batched-tokens",
    "fewer-sequences",
    "eager-mode",
    "language-model-only",
    "cpu-offload",
    "unreserved-graphs",
)
# These free memory, but make no single allocation smaller.
_FREEING = ("eager-mode", "piecewise-graphs", "cpu-offload", "lower-memory-share")
_GIB = 1 << 30
_ESTIMATE = "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS"
# Several times what graphs usually take.
_MOST_GRAPHS_GIB = 8
_WORKSPACE = "VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE"
_USUAL_WORKSPACE, _MOST_WORKSPACE = 394 << 20, 4 * _GIB
_LEAST_SHARE = 0.1
# Figures come from log text, so one beyond any real need is not believed.
_MOST_BATCH = 1 << 20
_MOST_DEFAULT_SEQUENCES = 1024


def lower_context(now: Case) -> Iterator[Option]:
    if now.command.get(LENGTH) in ("auto", "-1"):
        return
    length = now.command.integer(LENGTH) or now.count("length") or now.facts.model.max_length
    fit = now.figure("fit_length")
    if fit is not None:
        if now.floor <= fit and (length is None or fit < length):
            yield _context(int(fit))
        return
    at_most = now.figure("fit_at_most")
    if (length is not None and length <= now.floor) or (at_most is not None and at_most < now.floor):
        return
    cache_is_short = now.cause.category is Category.KV_CACHE
    if cache_is_short and now.accepts(AUTO_LENGTH):
        yield setting(LENGTH, "auto", "context limited to what the cache holds")
    elif length is not None:
        # Elsewhere the length is only one suspect, and gets two attempts.
        halvings = range(1, length.bit_length()) if cache_is_short else (1, 3)
        yield from map(_context, dict.fromkeys(max(length >> times, now.floor) for times in halvings))


def fewer_sequences(now: Case) -> Iterator[Option]:
    given = now.command.integer(_SEQUENCES)
    fit = now.count("max_seqs")
    if fit and fit < (given or _MOST_DEFAULT_SEQUENCES):
        counts = [fit]
    else:
        current = given or 256
        step = 4 if current > 32 else 2
        counts = [count for count in (current // step, current // step // 4) if count]
    for count in counts:
        yield setting(_SEQUENCES, count, f"at most {count} requests at a time")


def fewer_batched_tokens(now: Case) -> Iterator[Option]:
    chunked = now.command.enabled("--enable-chunked-prefill")
    if chunked is False or (chunked is None and now.facts.release.before("0.8")):
        return  # A batch must then hold a whole prompt.
    given = now.command.integer(_BATCH)
    least = max(512, now.command.integer(_SEQUENCES) or 0)
    # The allocation that failed shrinks with the batch, so a half will do where most of it was free.
    first = 2 if (now.gib("spare") or 0) >= 0.6 * (now.gib("wanted") or inf) else 4
    # vLLM's own default is 2048 on all but the largest devices.
    for size in dict.fromkeys(max(size, least) for size in ((given // first, given // 16) if given else (1024,))):
        if size < (given or 2048):
            yield setting(_BATCH, size, "slower on long prompts")


def too_small_for_a_prompt(now: Case) -> list[str]:
    """The batch's flag, where it is known to be below the context."""
    given, length = now.command.integer(_BATCH), now.command.integer(LENGTH) or now.facts.model.max_length
    return [_BATCH] if given and length and given < length else []


def more_batched_tokens(now: Case) -> Iterator[Option]:
    needed = now.count("min_batch")
    if needed and (now.command.integer(_BATCH) or 0) < needed <= _MOST_BATCH:
        yield setting(_BATCH, needed, "less memory for the KV cache")


def lower_memory_share(now: Case) -> Iterator[Option]:
    share, free = _share(now), _free_share(now)
    if share is None:
        return
    wanted, total = now.gib("wanted"), _device_gib(now)
    # The allocation that failed is seldom the last, so it gets a quarter more and a margin.
    step = ceil(100 * (1.25 * wanted + max(1, 0.02 * total)) / total) / 100 if wanted and total else 0.1
    if step >= share:
        return  # It would not fit beside no cache at all.
    step = min(step, share / 2)
    shares = [free] if free is not None and free < share else [share - step, share - step - 0.1]
    for lower in shares:
        if round(lower, 2) >= _LEAST_SHARE and _holds_weights(now, lower):
            yield setting(_SHARE, f"{lower:.2f}".rstrip("0"), "a smaller KV cache")


def raise_memory_share(now: Case) -> Iterator[Option]:
    share, free = _share(now), _free_share(now)
    if share is None:
        return
    most = min(0.9 if now.facts.platform == "cpu" else 0.95, 1 if free is None else free)
    # A low share was chosen to leave room for something else, so half of the rest is taken first.
    shares = [(share + most) / 2, most] if share < 0.7 else [most]
    lacking, room, total = _lacking_gib(now), cache_room(now.cause), _device_gib(now)
    if lacking and total:
        shares = [min(most, share + ceil(100 * min(1, lacking / total) + 1) / 100), most]
    elif room is not None and room < 0 and total:
        # What one request needs is not known yet, so the halfway point is counted from where the cache begins.
        begins = min(most, share - room / total)
        shares = [(begins + most) / 2, most] if begins < 0.7 else [most]
    for higher in dict.fromkeys(shares):
        if round(higher, 2) > share:
            yield setting(_SHARE, f"{higher:.2f}".rstrip("0"), "less memory left for other processes")


def unreserved_graphs(now: Case) -> Iterator[Option]:
    """Some versions count the memory that all graphs share once for each of them."""
    is_applied = now.launch.is_on(_ESTIMATE) or now.accepts(_ESTIMATE)
    estimate, room = now.figure("graphs_gib") or 0, cache_room(now.cause) or 0
    if estimate > max(_MOST_GRAPHS_GIB, _lacking_gib(now) or -room) and is_applied:
        yield setting(_ESTIMATE, "0", "graphs take their memory from outside the share")


def larger_attention_workspace(now: Case) -> Iterator[Option]:
    """Two buffers of about the size that failed share it."""
    wanted, given = now.count("workspace_bytes") or 0, now.launch.variable(_WORKSPACE) or ""
    size = int(given) if given.isdecimal() and len(given) < 20 else _USUAL_WORKSPACE
    larger = ceil(2 * max(wanted, size) / _GIB) * _GIB
    if wanted and larger <= _MOST_WORKSPACE and now.accepts(_WORKSPACE):
        yield setting(_WORKSPACE, larger, f"the workspace takes {larger // _GIB} GiB of each GPU")


def cpu_offload(now: Case) -> Iterator[Option]:
    if now.facts.platform == "cpu":
        return
    given = now.command.number("--cpu-offload-gb") or 0
    weights, memory = _weights_per_device(now), _device_gib(now)
    if weights and memory:
        # The first leaves a fifth of the device for the cache and activations, the second half of it.
        sizes = [min(ceil(weights), max(ceil(weights - memory * kept), ceil(given) + 2)) for kept in (0.8, 0.5)]
    else:
        sizes = [ceil(given) + 8, ceil(given) + 32]
    for size in dict.fromkeys(sizes):
        if size > given:
            yield setting("--cpu-offload-gb", size, "much slower: weights stream from RAM")


def language_model_only(now: Case) -> Iterator[Option]:
    cost = "no image, video or audio input"
    if now.facts.model.is_multimodal is False or now.command.enabled("--language-model-only"):
        return
    if now.accepts("--language-model-only"):
        yield setting("--language-model-only", True, cost)
    elif now.accepts("--limit-mm-per-prompt"):
        yield setting("--limit-mm-per-prompt", '{"image":0,"video":0,"audio":0}', cost)


def hindrance(now: Case, fallback: str) -> str | None:
    """Why this memory fallback would have no effect here, or would do harm."""
    if now.facts.unified_memory and fallback == "raise-memory-share":
        return "the GPU shares the host's RAM, so a higher memory share could freeze the host"
    if now.facts.unified_memory and fallback == "cpu-offload":
        return "the GPU shares the host's RAM, so offloading frees nothing"
    if now.wants_more_than_the_device and fallback in _FREEING:
        return "one allocation is larger than the whole device"
    fixer = _what_fixes_the_cache_size(now)
    if fallback == "lower-memory-share":
        # The share is also compared with what is free at the start, though not by a CPU worker that was given a size.
        # Where that one quotes the share all the same, the size has not reached it, as behind a wrapper script.
        is_compared = now.facts.platform != "cpu" or fixer == _BLOCKS or now.figure("share")
        futile = not (is_compared and (_free_share(now) or 1) < (_share(now) or 0))
    elif now.cause.category is Category.KV_CACHE and fallback in _MAKING_ROOM:
        futile = not (fallback == first_choice(now.cause) == "fewer-sequences")  # Mamba keeps a state for each.
    else:
        futile = fallback == "raise-memory-share" or (fallback == "fp8-kv-cache" and fixer == _BLOCKS)
    return f"{fixer} fixes the size of the KV cache, and only you can change it" if fixer and futile else None


def _context(length: int) -> Option:
    return setting(LENGTH, length, f"context limited to {length} tokens")


def _share(now: Case) -> float | None:
    """The share in use; None where this vLLM sizes its cache without one."""
    if now.facts.platform == "cpu" and now.facts.release.before("0.17"):
        return None
    if now.facts.release.before("0.17"):
        default = 0.9
    else:
        extensible = now.facts.release.since("0.35") and now.facts.platform != "cpu"
        default = 1.0 if extensible and now.command.enabled("--enable-extensible-kv-cache") is not False else 0.92
    share = now.command.number(_SHARE) or now.figure("share") or default
    return share if 0 < share <= 1 else None


def _free_share(now: Case) -> float | None:
    """The share that was free, less a margin for the next worker's own needs."""
    free, total = now.figure("free_gib"), now.figure("total_gib")
    if free is None or not total:
        return None
    # A CPU worker also measures once it holds the weights, and those count towards its share.
    claimed, room = now.figure("share_gib"), cache_room(now.cause)
    held = max(0, claimed - room) if claimed and room is not None else 0
    return floor(min((free + held) / total, 1) * 100 - 2) / 100


def _lacking_gib(now: Case) -> float | None:
    """What the cache lacks: by vLLM's own figures, or in proportion to the tokens or Mamba states that fit."""
    needed, available = now.figure("needed_gib"), now.figure("available_gib")
    if needed and available is not None:
        return max(0, needed - available)
    room = cache_room(now.cause) or 0
    for asked, fit in (map(now.count, names) for names in (("sequences", "max_seqs"), ("length", "fit_length"))):
        if asked and fit and asked > fit and room > 0:
            return room * (asked / fit - 1)
    return None


def _what_fixes_the_cache_size(now: Case) -> str | None:
    space, size = "VLLM_CPU_KVCACHE_SPACE", "--kv-cache-memory-bytes"
    if now.facts.platform == "cpu" and (now.launch.variable(space) or _share(now) is None):
        return space
    if given := next((flag for flag in (_BLOCKS, size) if now.command.values(flag)), None):
        return given
    # A saved log does not show the environment, but vLLM words its complaint differently.
    return f"{space} or {size}" if f"decrease {size}" in quoted(now.cause) else None


def _holds_weights(now: Case, share: float) -> bool:
    weights, memory = _weights_per_device(now), _device_gib(now)
    shrunk = any(now.command.has(flag) for flag in ("--quantization", "--cpu-offload-gb", "--dtype"))
    # Half, because a float32 checkpoint is loaded as 16 bits.
    return shrunk or not weights or not memory or weights / 2 < memory * share


def _weights_per_device(now: Case) -> float | None:
    layout = now.layout
    ranks = layout.tensor * layout.pipeline * (layout.data if now.command.enabled("--enable-expert-parallel") else 1)
    weights = now.facts.model.weight_bytes
    return weights / ranks / _GIB if weights else None


def _device_gib(now: Case) -> float | None:
    """Of the device that ran out, or else of the smallest that this launch uses."""
    used = [device.memory_total for device in now.facts.devices[: now.layout.ranks] if device.memory_total]
    return now.figure("total_gib") or (min(used) / _GIB if used else None)
