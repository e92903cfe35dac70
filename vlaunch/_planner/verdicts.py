"""Judging the fallbacks in force by the failure that followed them."""

from vlaunch._catalogue import is_found_by
from vlaunch._catalogue.fallbacks import FALLBACKS
from vlaunch._logs.validation import is_about_a_field, without_echo
from vlaunch._planner.case import cache_room, figure, first_choice, gib, quoted, states_model_limit
from vlaunch._planner.edits import Edit
from vlaunch._planner.plan import Move, Plan
from vlaunch._planner.policy import plain
from vlaunch._types.cause import Category, Cause, Mark, Phase

# These messages name every flag that might help, so being named in one proves nothing.
MEMORY = (Category.KV_CACHE, Category.WEIGHTS_MEMORY, Category.DEVICE_MEMORY)
_LEAST_GAIN_GIB = 0.1
_SUBJECTS = ("flags", "refused_flag", "variable", "setting")


def same_failure(one: Cause, other: Cause) -> bool:
    """`one` came first. A general signature covers many failures, so what it is about and where it struck count too."""
    elsewhere = one.phase is not None and other.phase is not None and one.phase is not other.phase
    subjects = all(one.values.get(name) == other.values.get(name) for name in _SUBJECTS)
    alike = one.id == other.id and one.fallbacks == other.fallbacks and subjects
    return (alike or _same_words(one, other)) and not elsewhere


def _same_words(one: Cause, other: Cause) -> bool:
    """A flag can decide the signature or the ladder, so without it the very same error gets another."""
    by_flag = one.has(Mark.NAMED_FOR_A_FLAG) or other.has(Mark.NAMED_FOR_A_FLAG)
    may_differ = (by_flag and _frames(one) == _frames(other)) or _is_checked_for_the_draft(one)
    return may_differ and _statement(one) == _statement(other)


def _statement(cause: Cause) -> list[str]:
    """The fault of a field, and an exception without a message, take a second line to tell."""
    lines = [item.text for item in cause.evidence]
    is_whole = lines and " " in lines[0] and not is_about_a_field(lines[0])
    return [without_echo(line) for line in lines[: 1 if is_whole else 2]]


def _is_checked_for_the_draft(cause: Cause) -> bool:
    """vLLM checks the draft's settings first, with the main model's checks, and for ngram on the main model itself."""
    return cause.category is Category.SPECULATIVE and cause.phase is Phase.CONFIGURING


def _frames(cause: Cause) -> set[str]:
    return {frames for name, frames in cause.values.items() if name.endswith("_frames")}


def useless_moves(plan: Plan, cause: Cause) -> tuple[Move, ...]:
    """The latest moves that left this very failure in place, and no closer to a cure.

    A move with another's on top of it got vLLM past its failure once, so it stays.
    """
    useless = []
    for move in reversed(plan.moves):
        if not same_failure(move.cause, cause):
            break
        if move.fallback != "lower-context" and _has_more_room(cause, move.cause):
            break
        useless.append(move)
    return tuple(useless)


def outlived_moves(before: Plan, after: Plan) -> tuple[Move, ...]:
    """Those whose failure comes only with a flag that has now gone, and not as one suspect among several.

    A cause's `only_with` names that flag, in any spelling: vLLM writes `kv_cache_dtype`.
    """
    if (last := after.moves[-1]).fallback != first_choice(last.cause):
        return ()
    gone = {plain(flag) for flag in before.launch.command.flags if not after.launch.command.has(flag)}
    return tuple(move for move in before.moves if plain(move.cause.values.get("only_with", "")) in gone)


def freed_nothing(plan: Plan, move: Move, first: Cause) -> bool:
    """The launch with this move failed with the very figures of the `first` failure, which had no such move."""
    following = plan.cause_after(move)
    then, now = _memory_figures(first), _memory_figures(following) if following else []
    if not then or len(then) != len(now):
        return False
    return all(abs(a - b) < _LEAST_GAIN_GIB for a, b in zip(then, now, strict=True))


def _memory_figures(cause: Cause) -> list[float]:
    """What was left for the cache, or the allocation that failed and what was free for it."""
    figures = (
        [cache_room(cause)] if cause.category is Category.KV_CACHE else [gib(cause, "wanted"), gib(cause, "spare")]
    )
    known = [value for value in figures if value is not None]
    return known if known == figures else []


def culprit(plan: Plan, cause: Cause) -> Move | None:
    """The move that brought this failure about, if one did."""
    for move in reversed(plan.moves):
        if same_failure(move.cause, cause):
            return None
        if not states_model_limit(move.cause) and (rejected_words(move, cause) or _may_have_caused(move, cause)):
            return move
    return None


def undoing(move: Move) -> frozenset[str]:
    """The fallbacks that only give another value to what vLLM's own error told us to set."""
    if move.fallback != "follow-advice":
        return frozenset()
    advised = {edit.path: edit.value for edit in move.edits if edit.value is not None}
    firsts = {item.id: item.sets[0] for item in FALLBACKS.values() if item.sets}
    return frozenset(id for id, sets in firsts.items() if all(advised.get(path, to) != to for path, to in sets.items()))


def rejected_words(move: Move, cause: Cause) -> frozenset[str]:
    """The move's flags that vLLM does not know, and its `flag=value` pairs that vLLM finds invalid."""
    words = f"{cause.values.get('flags', '')} {cause.values.get('variable', '')}".split()
    unknown = {word.partition("=")[0] for word in words}
    # A list of unknown flags leaves no doubt about which ones are meant.
    text = quoted(cause) if cause.category is Category.ARGUMENTS and not unknown else ""
    rejected = set()
    for edit in move.edits:
        if edit.value is not None and edit.name in unknown:
            rejected.add(edit.name)
        elif edit.value is not None and _is_named(edit, text):
            rejected.add(f"{edit.path}={edit.value}")
    return frozenset(rejected)


def _is_named(edit: Edit, text: str) -> bool:
    # A key of one word, such as `model`, is in every message.
    names = (edit.name, edit.key) if edit.key and "_" in edit.key else (edit.name,)
    return any(plain(name) in text for name in names)


def _may_have_caused(move: Move, cause: Cause) -> bool:
    fallback = FALLBACKS[move.fallback]
    if is_found_by(cause, "admission:nonsense"):
        return fallback.changes_numerics
    if cause.category.value in fallback.may_cause:
        return True
    if cause.category in (*MEMORY, Category.NETWORK):
        return False
    if (first := first_choice(cause)) in undoing(move):
        return True
    if fallback.id.startswith("switch-") and _is_about(cause, move):
        return True
    is_reversed = first is not None and first == fallback.opposite
    return is_reversed or any(word in quoted(cause) for word in fallback.named_by)


def _is_about(cause: Cause, switch: Move) -> bool:
    """Whether the failure lies with the kind of backend that we switched, or names the one that we chose."""
    if switch.fallback not in cause.fallbacks:
        is_attention = cause.category is Category.ATTENTION_BACKEND and switch.fallback == "switch-attention-backend"
        return is_attention and not cause.fallbacks
    chosen = (plain(edit.value) for edit in switch.edits if isinstance(edit.value, str))
    return first_choice(cause) == switch.fallback or any(name in quoted(cause) for name in chosen)


def _has_more_room(later: Cause, earlier: Cause) -> bool:
    """By the context that fits, or by the memory for the cache."""
    if before := figure(earlier, "fit_length"):
        return (figure(later, "fit_length") or 0) > before
    now, then = cache_room(later), cache_room(earlier)
    gain = 0 if now is None or then is None else now - then
    return later.category is Category.KV_CACHE and gain >= _LEAST_GAIN_GIB
