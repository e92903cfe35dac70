"""Rules that hold the parallel sizes against the model and against each other."""

import re
from collections.abc import Iterator
from dataclasses import replace

from vlaunch._catalogue import Note
from vlaunch._command import Launch
from vlaunch._facts import Facts, layout_of
from vlaunch._facts.model import split_obstacle
from vlaunch._facts.model.facts import QuantizedLayer


def expert_parallel(launch: Launch, facts: Facts) -> Iterator[Note]:
    model = facts.model
    if layout_of(launch).whole_experts and model.is_moe is False:
        detail = f"--enable-expert-parallel is set, but {model.architecture} has no experts."
        yield Note("layout:no-experts", detail, model.is_known and not facts.release.before("0.11"))


def tensor_parallel(launch: Launch, facts: Facts) -> Iterator[Note]:
    layout = layout_of(launch)
    strict_layers = tuple(layer for layer in facts.model.quantized_layers if not _may_be_cut(layer, launch, facts))
    model = replace(facts.model, quantized_layers=strict_layers)
    obstacle = split_obstacle(model, layout.tensor, layout.whole_experts, layout.data)
    if obstacle is None:
        return
    # vLLM checks the attention heads before it looks at the architecture.
    for_any_model = model.is_literal and bool((model.attention_heads or 0) % layout.tensor)
    proven = obstacle.proven and (model.is_known or (for_any_model and bool(facts.proven_platform)))
    if obstacle.kind.endswith("blocks"):
        # Another method or platform has other rules, and versions differ in how they treat the experts' blocks.
        same_method = launch.command.get("--quantization") in (None, facts.model.quantization)
        is_packed = model.quantization_format == "pack-quantized"
        insists = facts.release.since("0.24") if is_packed else facts.release.before("0.28")
        strict = obstacle.kind == "layout:blocks" or insists
        on_cpu = facts.build == "cpu"
        proven = obstacle.proven and model.is_known and same_method and strict and not on_cpu
    yield Note(obstacle.kind, obstacle.detail, proven, {"tensor_parallel": layout.tensor})


def _may_be_cut(layer: QuantizedLayer, launch: Launch, facts: Facts) -> bool:
    layout = layout_of(launch)
    if layer.role == "shared-expert":
        # Under sequence parallel each rank has a whole one, and AITER can fuse it with the routed experts.
        # Whether it is split at all is up to each architecture's code.
        copied = (layout.data > 1 and layout.whole_experts) or not facts.model.is_known
        return bool(copied or launch.variable("VLLM_ROCM_USE_AITER_FUSION_SHARED_EXPERTS"))
    # vLLM divides an FP8 expert's blocks into smaller ones, down to 32.
    refines = layer.role == "expert" and facts.model.quantization == "fp8" and facts.release.since("0.32")
    return refines and layer.width % (layout.tensor * layout.data * 32) == 0


def decode_context(launch: Launch, facts: Facts) -> Iterator[Note]:
    layout, model = layout_of(launch), facts.model
    tensor, size, groups = layout.tensor, layout.decode_context, model.kv_heads
    if size == 1 or layout.prefill_context > 1:
        return

    def note(fault: str, proven: bool) -> Note:
        flag = "--decode-context-parallel-size"
        return Note("layout:setting", f"{flag} is {size}, which {fault}.", proven, {"setting": flag})

    if tensor % size:
        yield note(f"does not divide the tensor parallel size of {tensor}", True)
    elif groups and model.attention_heads and not model.is_mla and not facts.release.before("0.16"):
        # Ranks can share a context only if they hold copies of the same key-value head.
        copies, per_group = tensor // groups, model.attention_heads // groups
        if size > copies:
            yield note(f"with {groups} key-value heads takes a tensor parallel size of {size * groups}", model.is_known)
        elif per_group % size:
            yield note(f"does not divide the {per_group} query heads of each key-value head", model.is_known)


def load_balancing(launch: Launch, facts: Facts) -> Iterator[Note]:
    command, layout, model = launch.command, layout_of(launch), facts.model
    if not command.enabled("--enable-eplb") or facts.release.before("0.11"):
        return
    ranks = layout.ranks // layout.pipeline
    extra = (command.json("--eplb-config") or {}).get("num_redundant_experts")
    if not layout.whole_experts or ranks == 1:
        detail = "--enable-eplb needs --enable-expert-parallel, and tensor or data parallel over several GPUs."
        yield Note("layout:setting", detail, True, {"setting": "--enable-eplb"})
    elif type(extra) is int and model.experts and (model.experts + extra) % ranks:
        detail = (
            f"--enable-eplb cannot deal {model.experts} experts and {extra} redundant ones evenly to {ranks} ranks."
        )
        hint = f"Set num_redundant_experts to {extra + -(model.experts + extra) % ranks}."
        yield Note("layout:setting", detail, model.is_known, {"setting": "--enable-eplb"}, hint)


def pipeline_parallel(launch: Launch, facts: Facts) -> Iterator[Note]:
    stages, model = layout_of(launch).pipeline, facts.model
    if stages > 1 and model.has_pipeline is False:
        yield Note("layout:no-pipeline", f"{model.architecture} cannot be cut into {stages} stages.", model.is_known)
    partition = launch.variable("VLLM_PP_LAYER_PARTITION")
    if stages == 1 or not model.layers or not re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", partition or ""):
        return
    layers = [int(word) for word in str(partition).split(",")]
    if (len(layers), sum(layers)) != (stages, model.layers):
        detail = f"It gives {sum(layers)} layers to {len(layers)} stages, and there are {model.layers} and {stages}."
        yield Note("layout:partition", detail, model.is_known)


def nodes(launch: Launch, facts: Facts) -> Iterator[Note]:
    count, ranks = launch.command.integer("--nnodes") or 1, layout_of(launch).ranks
    # Data parallel ranks can also be counted by variables, or by a balancer outside.
    by_hand = launch.variable("VLLM_DP_SIZE") or any(
        flag.startswith("--data-parallel-") for flag in launch.command.flags
    )
    if count > 1 and ranks % count and not by_hand and facts.release.since("0.16"):
        detail = (
            f"The parallel sizes make {ranks} rank{'s' * (ranks > 1)}, and --nnodes {count} needs a multiple of it."
        )
        yield Note("layout:setting", detail, True)


def local_replicas(launch: Launch, facts: Facts) -> Iterator[Note]:
    local, replicas = launch.command.integer("--data-parallel-size-local") or 0, layout_of(launch).data
    if local > replicas and not launch.variable("VLLM_DP_SIZE") and facts.release.since("0.11"):
        detail = f"--data-parallel-size-local is {local}, which is more than the data parallel size of {replicas}."
        yield Note("layout:setting", detail, True)


RULES = (nodes, local_replicas, expert_parallel, tensor_parallel, decode_context, load_balancing, pipeline_parallel)
