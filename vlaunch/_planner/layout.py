"""Fallbacks that change how the work is spread: parallel sizes and the links between workers."""

from collections.abc import Iterator

from vlaunch._facts import Span
from vlaunch._facts.model import tensor_parallel_fits
from vlaunch._planner.backends import unsetting_backends
from vlaunch._planner.case import Case, first_choice, group
from vlaunch._planner.edits import UNSEEN, Edit, Option, removals, unseen_removal
from vlaunch._planner.verdicts import same_failure
from vlaunch._types.cause import Category
from vlaunch._types.change import Change

_MOST_RANKS = 1024
_MOST_GPUS_IN_A_MACHINE = 8
_EXPERTS = "--enable-expert-parallel"
_TENSOR = "--tensor-parallel-size"
_PIPELINE = "--pipeline-parallel-size"
_SHARDED_SAMPLING = "--enable-batch-sharded-sampling"


def disable_expert_parallel(now: Case) -> Iterator[Option]:
    cost = "" if now.facts.model.is_moe is False else "experts are split by tensor parallelism"
    is_shown = first_choice(now.cause) == "disable-expert-parallel"
    if now.command.enabled(_EXPERTS):
        flags = (_EXPERTS, *group("balancing"), *group("exchange"))
        yield Option((*removals(flags), *unsetting_backends(now, "mega", "moe-ep")), cost)
    elif not (now.plan.command_known or now.command.has(_EXPERTS)) and is_shown:
        yield unseen_removal(_EXPERTS, cost)


def tensor_to_pipeline(now: Case) -> Iterator[Option]:
    """The number of devices stays the same, so a missing one is never hidden."""
    if now.facts.model.has_pipeline is False or now.returns_routed_experts:
        return
    cost = "higher latency per request"
    size = now.command.integer(_TENSOR) or now.count("tensor_parallel")
    if size is None and not now.plan.command_known:
        yield Option((), cost, (Change(_TENSOR, UNSEEN, "1"), Change(_PIPELINE, None, "(the number of GPUs)")))
    if size is None or not 1 < size <= _MOST_RANKS:
        return
    for smaller in _smaller_tensor_sizes(now, size):
        edits = [Edit(_TENSOR, smaller), Edit(_PIPELINE, now.layout.pipeline * size // smaller)]
        if not _can_split_the_context(now, smaller):
            edits.append(Edit("--decode-context-parallel-size", None))
        if smaller == 1 and now.command.enabled(_SHARDED_SAMPLING):
            edits.append(Edit(_SHARDED_SAMPLING, None))
        if smaller == 1 and now.layout.data == 1:
            edits += removals(group("balancing"))
        yield Option(tuple(edits), cost)


def pipeline_to_tensor(now: Case) -> Iterator[Option]:
    """Between machines, tensor parallelism takes links that we cannot see."""
    size, experts = now.layout.tensor * now.layout.pipeline, bool(now.command.enabled(_EXPERTS))
    is_local = now.layout.span is Span.ONE_NODE and size <= (len(now.facts.devices) or _MOST_GPUS_IN_A_MACHINE)
    if now.layout.pipeline > 1 and is_local and tensor_parallel_fits(now.facts.model, size, experts) is not False:
        edits = (Edit(_TENSOR, size), *removals((_PIPELINE, "VLLM_PP_LAYER_PARTITION")))
        yield Option(edits, "more traffic between the workers")


def without_ray(now: Case) -> Iterator[Option]:
    on_ray = [flag for flag in group("ray-flags") if now.command.get(flag) == "ray"]
    # Where we cannot see the GPUs, vLLM counts them and refuses within seconds.
    gpus = len(now.facts.devices) or (0 if now.facts.is_identified else _MOST_GPUS_IN_A_MACHINE)
    room = 1 if now.facts.platform == "cpu" else gpus
    if on_ray and not now.is_placed_by_ray and now.layout.ranks <= room:
        yield Option(tuple(Edit(flag, "mp") for flag in on_ray), "every worker runs on this machine, outside Ray")


def _can_split_the_context(now: Case, tensor: int) -> bool:
    """Only ranks with copies of one key-value head share its tokens."""
    model, parts = now.facts.model, now.layout.decode_context
    heads = 1 if model.is_mla else model.kv_heads or 1
    # Where vLLM has taken a launch without enough copies, it does not hold this model to them.
    needs_copies = now.layout.tensor >= heads * parts
    return parts == 1 or tensor % (heads * parts if needs_copies else parts) == 0


def _smaller_tensor_sizes(now: Case, size: int) -> list[int]:
    """The largest size that may work, then 1, which splits nothing."""
    if now.cause.category is not Category.PARALLEL_LAYOUT:
        return [1]
    experts = bool(now.command.enabled(_EXPERTS))
    # A step of ours that was no cure has been taken back, but the error's figures are those of its launch.
    earlier = (edit for move in now.plan.history if same_failure(move.cause, now.cause) for edit in move.edits)
    failed = min((size, *(edit.value for edit in earlier if edit.path == _TENSOR and isinstance(edit.value, int))))
    divisors = (smaller for smaller in range(failed - 1, 1, -1) if size % smaller == 0)
    width, block = failed * (now.count("slice") or 0), now.count("slice_step") or 1
    in_blocks = (smaller for smaller in divisors if width // smaller % block == 0)
    possible = (size for size in in_blocks if tensor_parallel_fits(now.facts.model, size, experts) is not False)
    return list(dict.fromkeys([next(possible, 1), 1]))
