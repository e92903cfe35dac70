"""Launches that go wrong in one way each, with flags that may put them right. vLLM says where they do."""

import json
import re
import shlex
from dataclasses import dataclass, field, replace

from packaging.version import Version

from . import models
from .install import INSTALLED, NEWEST, VERSIONS

MATRIX = ("sm75", "sm80", "sm86", "sm89", "sm90", "sm100", "sm120", "sm121", "gfx942", "gfx1100", "gfx1201")
# What CI runs: each is one more import of vLLM.
SLICE = ((INSTALLED, "sm120"), (NEWEST, "gfx1100"))


def _each(flag, *values):
    return tuple(f"{flag} {value}" for value in values)


OTHERS = {
    "attention": _each(
        "--attention-backend", "TRITON_ATTN", "FLASHINFER", "FLASH_ATTN", "ROCM_ATTN", "TRITON_MLA", "FLASHMLA_SPARSE"
    ),
    "vision-attention": _each("--mm-encoder-attn-backend", "TORCH_SDPA", "TRITON_ATTN"),
    "moe": _each("--moe-backend", "triton", "marlin", "cutlass", "flashinfer_cutlass", "triton_unfused"),
    "linear": _each("--linear-backend", "triton", "marlin", "cutlass", "torch"),
}


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    flags: str = ""
    # Whole sets of flags, each within the default policy. While vLLM builds one of them, stopping is wrong.
    cures: tuple[str, ...] = ("",)
    # The component whose first choice has no kernel for the card.
    crash: str = ""
    variables: dict = field(default_factory=dict)
    changes: dict = field(default_factory=dict)
    # The first of the rig's versions that has the flags.
    since: str = "0"
    # A flag that the step need not give up.
    keeps: str = ""
    # Where the rig knows no cure, one step is still worth its attempt: a plain cache, or vLLM's own choice.
    has_last_resort: bool = False

    @property
    def config(self):
        return models.config(self.model, **self.changes)

    @property
    def words(self):
        return shlex.split(self.flags)


def _crash(component, model, flags=""):
    name = "-".join([component, "crash", *re.findall(r"\w+", f"{model} {flags}")])
    cures = (f"{flags} {other}".strip() for other in OTHERS[component])
    return Case(
        name,
        model,
        flags,
        tuple(cures),
        component,
        has_last_resort=bool(re.search(r"-dtype fp8|\+cache|-backend triton", model + flags)),
    )


def _draft(name, model, flags="", crash="", **keys):
    method = model.partition("+")[2].partition(":")[0]
    config = {"method": method, "num_speculative_tokens": 1, **({} if method == "mtp" else {"model": "draft"}), **keys}
    return Case(
        f"draft-{name}", model, f"-sc '{json.dumps(config)}' {flags}", crash=crash, keeps="--speculative-config"
    )


def _connector(name, **keys):
    return f"--kv-transfer-config '{json.dumps({'kv_connector': name, 'kv_role': 'kv_both', **keys})}'"


def _fp8_cache(name, model, flags=""):
    cures = [f"--kv-cache-dtype fp8 {other}" for other in ("", *OTHERS["attention"])]
    return Case(name, model, f"--kv-cache-dtype fp8 {flags}", tuple(cures))


_PLAIN_CACHE = ("", *_each("--kv-cache-dtype", "bfloat16", "float16"))
ON_EVERY_CARD = (
    *(_crash("attention", model) for model in ("dense", "mla", "sparse", "hybrid", "whole-media", "sinks:mxfp4")),
    *(_crash("attention", model) for model in ("wide-heads", "speech")),
    *(_crash("vision-attention", model) for model in ("vision", "speech")),
    *(_crash("moe", model) for model in ("moe", "moe:fp8-block", "moe:awq", "moe:nvfp4", "sinks:mxfp4")),
    *(_crash("linear", model) for model in ("dense:fp8-block", "dense:awq", "dense:nvfp4")),
    *(_crash("attention", "dense", flags) for flags in ("-tp 8 -dcp 2", "--dtype float32", "--kv-cache-dtype nvfp4")),
    *(_crash("linear", f"dense:{numbers}") for numbers in ("fp8", "fp8-rows", "int8", "gptq", "w4a16")),
    *(_crash("moe", f"moe:{numbers}") for numbers in ("fp8-rows", "int8", "gptq", "w4a16")),
    *(_crash("moe", model, "--enable-lora") for model in ("moe", "moe:nvfp4", "sinks:mxfp4")),
    *(
        _crash("attention", model, f"--kv-cache-dtype {cache}")
        for model in ("dense", "mla", "sparse")
        for cache in ("fp8_e4m3", "fp8_e5m2")
    ),
    *(Case(f"{kind}-asks-for-fp8-cache", f"{kind}:w4a16+cache", cures=_PLAIN_CACHE) for kind in ("dense", "mla")),
    Case("sparse-asks-for-fp8-cache", "sparse:nvfp4+cache", cures=_PLAIN_CACHE),
    Case("fp8-cache-asked-for-twice", "mla:nvfp4+cache", "--kv-cache-dtype fp8", _PLAIN_CACHE),
    *(_crash("attention", f"dense:{numbers}+cache") for numbers in ("nvfp4", "w4a16")),
    Case("sparse-float16-cache", "sparse", "--kv-cache-dtype float16"),
    Case("sparse-with-settings", "sparse", "--kv-cache-dtype fp8 --block-size 64"),
    *(_crash(component, "compressed") for component in ("moe", "linear")),
    Case("attention-crash-compressed", "compressed", crash="attention", cures=()),
    Case("bfloat16", "dense", "--dtype bfloat16"),
    Case("float32-mla", "mla", "--dtype float32"),
    _fp8_cache("fp8-cache", "dense"),
    _fp8_cache("fp8-cache-mla", "mla"),
    _fp8_cache("fp8-cache-flash-attention", "dense", "--attention-backend FLASH_ATTN"),
    Case("flash-attention-sinks", "sinks:mxfp4", "--attention-backend FLASH_ATTN"),
    Case("flashinfer-encoder", "encoder", "--attention-backend FLASHINFER"),
    Case("flashmla", "mla", "--attention-backend FLASHMLA"),
    Case("trtllm-experts-nvfp4", "moe:nvfp4", "--moe-backend flashinfer_trtllm"),
    Case("deep-gemm-experts", "moe:fp8-block", "--moe-backend deep_gemm"),
    Case("triton-experts-nvfp4", "moe:nvfp4", "--moe-backend triton"),
    Case("cutlass-linear-nvfp4", "dense:nvfp4", "--linear-backend cutlass"),
    Case("fp8-block-split", "hybrid:fp8-block", "-tp 2 -ep", ("-pp 2",)),
)
# Recipes often name the backend that vLLM would choose anyway.
ON_NVIDIA = (
    _crash("attention", "dense", "--attention-backend FLASHINFER --kv-cache-dtype fp8"),
    *(_crash("attention", model, "--attention-backend FLASHINFER") for model in ("whole-media", "sinks:mxfp4")),
    _crash("attention", "mla", "--attention-backend FLASHINFER_MLA"),
    _crash("moe", "moe", "--moe-backend triton"),
    _crash("moe", "moe:fp8-block", "--moe-backend deep_gemm"),
    *(_crash("moe", "moe:nvfp4", f"--moe-backend {name}") for name in ("flashinfer_trtllm", "flashinfer_cutlass")),
    _crash("linear", "dense:nvfp4", "--linear-backend flashinfer_cutlass"),
    _crash("linear", "dense:fp8-rows", "--linear-backend cutlass"),
)
# vLLM builds either of DeepSeek V4's backends on any card, but says that only this one has both.
_COMPRESSED = _each("--attention-backend", "FLASHMLA_SPARSE_DSV4", "FLASHINFER_MLA_SPARSE_DSV4")
ON_SM100 = tuple(
    Case(f"crash-{flags.split()[-1]}", "compressed", flags, _COMPRESSED, "attention") for flags in _COMPRESSED
)
OLD_PASSES = ("enable_noop", "enable_fusion", "enable_attn_fusion", "enable_fi_allreduce_fusion")
# These depend little on the card, so one of each maker's is enough.
ON_TWO_CARDS = (
    Case("fp8-block-split-without-ep", "hybrid:fp8-block", "-tp 2", ("-pp 2",)),
    Case("fp8-block-experts-split", "moe:fp8-block", "-tp 4", ("-tp 4 -ep",), changes={"moe_intermediate_size": 768}),
    Case("awq-experts-split", "moe:awq", "-tp 8", ("-tp 8 -ep",), changes={"moe_intermediate_size": 768}),
    Case("awq-group-split", "dense:awq", "-tp 4", ("-pp 4",), changes={"intermediate_size": 8448}),
    Case("vision-split", "vision", "-tp 8", ("-tp 4 -pp 2", "-tp 8 --mm-encoder-tp-mode data")),
    Case("heads-split", "dense", "-tp 3", ("-pp 3",)),
    Case("more-gpus-than-there-are", "dense", "-tp 16", ()),
    Case("expert-parallel-dense", "dense", "-tp 2 -ep", ("-tp 2",)),
    Case("data-parallel-deepep", "moe", "-dp 2 -ep --all2all-backend deepep_low_latency", ("-dp 2 -ep",)),
    Case("ray-missing", "dense", "-tp 2 --distributed-executor-backend ray", ("-tp 2",)),
    Case("context-parallel", "dense", "-tp 2 -dcp 2", ("-tp 2",)),
    Case("backend-cannot-be-imported", "dense", "--attention-backend NO_ATTENTION"),
    Case("mla-backend-dense", "dense", "--attention-backend TRITON_MLA"),
    Case("dense-backend-mla", "mla", "--attention-backend TRITON_ATTN"),
    Case("vision-backend", "vision", "--mm-encoder-attn-backend FLEX_ATTENTION"),
    Case("marlin-experts-bf16", "moe", "--moe-backend marlin"),
    Case("block-size", "dense", "--block-size 8"),
    Case(
        "old-compilation-keys", "dense", "-cc.level 3 " + " ".join(f"-cc.pass_config.{key} false" for key in OLD_PASSES)
    ),
    Case("removed-passes", "dense", "-tp 2 -cc.pass_config.enable_sp true -cc.pass_config.enable_async_tp true"),
    Case("removed-connector-keys", "dense", _connector("ExampleConnector", kv_rank=0), keeps="--kv-transfer-config"),
    Case("removed-grammar-key", "dense", "--structured-outputs-config.disable_fallback true"),
    replace(_draft("removed-key", "mla+mtp", disable_padded_drafter_batch=True), since="0.36"),
    *(Case(f"connector-{kind}", kind, _connector("ExampleConnector"), ()) for kind in ("hybrid", "speech")),
    replace(_draft("connector", "hybrid+mtp", _connector("ExampleConnector")), cures=()),
    Case("window-as-limit", "wide-heads", "--disable-sliding-window --max-model-len 8192"),
    Case("balancing-awq", "moe:awq", "-tp 2 -ep --enable-eplb", ("-tp 2 -ep",), keeps="--enable-expert-parallel"),
    Case("routed-experts-dense", "dense", "--enable-return-routed-experts", (), since="0.36"),
    Case("prefill-context-parallel", "wide-heads", "-pcp 2"),
    Case("microbatches-alone", "dense", "--enable-dbo"),
    Case("microbatch-schedule", "dense", "--enable-dbo --dbo-schedule all-reduce-overlap", since="0.36"),
    Case("prefill-hold-alone", "dense", "--enable-prefill-hold", since="0.36"),
    Case("mamba-prefill", "hybrid", "--mamba-prefill-backend flashinfer", since="0.36"),
    Case("replay-kernels-dense", "dense", "--use-replayssm"),
    Case("sharded-sampling-alone", "dense", "--enable-batch-sharded-sampling"),
    Case("hyper-connections-dense", "dense", "-tp 2 --enable-hc-sp", ("-tp 2",)),
    Case("shared-tensors-split", "vision", "-tp 2 --mm-tensor-ipc torch_shm", ("-tp 2",)),
    Case("shared-media-cache", "vision", "--mm-processor-cache-type shm --mm-shm-cache-max-object-size-mb 64"),
    Case("mtp-with-metrics", "dense", "--spec-method mtp --spec-tokens 1 --per-request-spec-decode-metrics summary"),
    Case("mamba-mode-gone", "hybrid", "--mamba-cache-mode all"),
    Case("no-hybrid-manager", "hybrid", "--disable-hybrid-kv-cache-manager"),
    Case("mla-prefill", "mla", "-ac.mla_prefill_backend TRTLLM_RAGGED"),
    Case("vision-backend-gone", "vision", "--mm-encoder-attn-backend XFORMERS"),
    Case("small-batch", "dense", "--no-enable-chunked-prefill --max-num-batched-tokens 2048"),
    Case("longer-than-the-model", "dense", "--max-model-len 65536"),
    Case("whole-memory", "dense", "--gpu-memory-utilization 1"),
    Case(
        "small-cache", "dense", "--kv-cache-memory-bytes 100M", ("--kv-cache-memory-bytes 100M --max-model-len 4096",)
    ),
    Case("long-context", "dense", cures=("--max-model-len 4096",), changes={"max_position_embeddings": 1 << 25}),
    Case("mtp-without-layers", "dense", """--speculative-config '{"method": "mtp", "num_speculative_tokens": 1}'"""),
    _draft("attention-backend", "hybrid+mtp", attention_backend="TRITON_MLA"),
    _draft("attention-backend-fp8", "dense+dflash", "--kv-cache-dtype fp8", attention_backend="FLASH_ATTN"),
    _draft("main-attention-backend", "dense+eagle3", "--attention-backend TRITON_MLA", attention_backend="TRITON_ATTN"),
    _draft("moe-backend", "mla+mtp", moe_backend="marlin"),
    _draft("inherited-moe-backend", "hybrid+mtp:nvfp4", "--moe-backend cutlass"),
    _draft("main-moe-crash", "hybrid+mtp:nvfp4", crash="moe"),
    Case("draft-by-flags", "hybrid+mtp:nvfp4", "--spec-method mtp --spec-tokens 1", crash="moe", keeps="--spec-method"),
    _draft("main-attention-crash", "mla+dflash", crash="attention"),
    _draft("cache", "dense+dflash", kv_cache_dtype="turboquant_4bit_nc"),
    _draft("inherited-cache", "dense+dflash", "--kv-cache-dtype turboquant_4bit_nc"),
)
AITER = {"VLLM_ROCM_USE_AITER": "1"}
WITH_AITER = tuple(
    Case(f"aiter-{component}-crash", model, crash=component, cures=OTHERS[component], variables=AITER)
    for component, model in (("attention", "mla"), ("moe", "moe"), ("linear", "dense:fp8-block"))
) + tuple(
    Case(f"chosen-aiter-{component}-crash", model, flags, OTHERS[component], component, AITER)
    for component, model, flags in (
        ("attention", "sinks:mxfp4", "--attention-backend ROCM_AITER_UNIFIED_ATTN"),
        ("attention", "dense", "--attention-backend ROCM_AITER_UNIFIED_ATTN"),
        ("moe", "moe", "--moe-backend aiter"),
        ("linear", "dense:fp8-block", "--linear-backend aiter"),
    )
)
NO_SINGLE_STEP = {
    # This card has neither the backend nor an fp8 cache.
    ("sm75", "fp8-cache-flash-attention"),
    ("sm75", "attention-crash-dense-attention-backend-FLASHINFER-kv-cache-dtype-fp8"),
    # The only backend that has this cache is also vLLM's choice without it.
    ("sm100", "attention-crash-dense-kv-cache-dtype-nvfp4"),
    # The rig's made-up crash lacks the frame that tells which of this model's two backends failed.
    ("sm100", "attention-crash-speech"),
    # With LoRA, vLLM takes this card's own kernel whatever the flag says.
    ("sm100", "moe-crash-moe-enable-lora"),
}


def matrix():
    """(version, card, case), in the order that imports vLLM least often."""
    for version in VERSIONS:
        for card in MATRIX:
            more = {"sm100": ON_SM100, "sm120": ON_TWO_CARDS, "gfx942": ON_TWO_CARDS + WITH_AITER}.get(card, ())
            more += ON_NVIDIA if card.startswith("sm") else ()
            cases = (case for case in ON_EVERY_CARD + more if Version(version) >= Version(case.since))
            yield from ((version, card, case) for case in cases if (card, case.name) not in NO_SINGLE_STEP)
