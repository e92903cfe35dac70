import pytest

from tests.planner.builders import cause, launch, launches, on, steps, written
from vlaunch._facts import Facts
from vlaunch._planner import Plan, Policy, length_bounds, needs_output_check
from vlaunch._planner.planner import next_step, step_for_findings
from vlaunch._types.cause import Phase
from vlaunch._types.errors import Exit

LEVERS = "raise-memory-share eager-mode fp8-kv-cache"
SPECULATIVE = cause("drop-speculative", "speculative")
DENSE = cause("disable-expert-parallel", "parallel-layout", "dense")
ATTENTION = cause("switch-attention-backend eager-mode", "attention-backend", "attention-crash")
INVALID = cause("switch-attention-backend", "attention-backend", "attention-invalid")
OOM = cause("lower-memory-share fewer-sequences eager-mode", "device-memory")
TOO_LONG = cause("lower-context", "arguments", fit_length=8192)


def kv(**values):
    return cause(f"lower-context {LEVERS}", "kv-cache", **values)


def too_short(fit):
    return cause(LEVERS, "kv-cache", "fitted-context-too-short", fit_length=fit)


def fatal(*causes):
    return causes


def test_fallbacks_chain():
    *_, last = steps("m -sc {} -ep --max-model-len 8192", [SPECULATIVE, DENSE, kv(fit_length=2048)])
    assert written(last.plan.launch) == "m --max-model-len 2048"
    assert [item.fallback for item in last.plan.in_force] == [
        "drop-speculative",
        "disable-expert-parallel",
        "lower-context",
    ]
    assert list(map(str, last.changes)) == ["--max-model-len 8192 → 2048"]


def test_a_setting_that_moved_twice_is_in_force_once_with_its_last_cost():
    *_, last = steps("m -sc {} --max-model-len 8192", [kv(fit_length=4096), SPECULATIVE, kv(fit_length=2048)])
    _, length = last.plan.in_force
    assert (list(map(str, length.changes)), length.cost) == (["--max-model-len 8192 → 2048"], last.applied[0].cost)


def test_a_useless_lever_is_taken_back_and_each_has_a_turn_before_any_has_two():
    assert launches("m", [OOM] * 7) == [
        "m --gpu-memory-utilization 0.82",
        "m --max-num-seqs 64",
        "m --enforce-eager",
        "m --gpu-memory-utilization 0.82 --max-num-seqs 64 --enforce-eager",
        "m --gpu-memory-utilization 0.72",
        "m --max-num-seqs 16",
        "stop",
    ]
    second = steps("m", [OOM] * 2)[1]
    assert [item.fallback for item in second.taken_back] == ["lower-memory-share"]
    assert [change.name for change in second.changes] == ["--gpu-memory-utilization", "--max-num-seqs"]


def test_a_lever_that_raised_the_fit_stays_and_one_that_did_not_goes():
    causes = [kv(fit_length=1000), kv(fit_length=1500), kv(fit_length=3000)]
    assert launches("m", causes)[-1] == "m --gpu-memory-utilization 0.95 --enforce-eager --max-model-len 3000"
    causes = [kv(fit_length=1000), kv(fit_length=1000), kv(fit_length=3000)]
    assert launches("m", causes)[-1] == "m --enforce-eager --max-model-len 3000"


def test_the_same_signature_in_a_later_phase_is_progress():
    causes = [cause("fewer-sequences eager-mode", phase=phase) for phase in (Phase.PROFILING, Phase.CAPTURING)]
    assert steps("m", causes)[1].taken_back == ()


def test_halving_ends_at_a_quarter_of_the_original_length():
    halve = cause("lower-context", "kv-cache")
    assert launches("m --max-model-len 32768", [halve] * 3, target=on("0.11.0")) == [
        "m --max-model-len 16384",
        "m --max-model-len 8192",
        "stop",
    ]


def test_the_floor_is_named_with_what_allow_offers():
    (step,) = steps("m --enforce-eager --gpu-memory-utilization 0.95", [kv(fit_length=512)])
    assert step.status is Exit.NEEDS_A_PERSON
    assert step.reason == (
        "only 512 tokens fit, below the floor of 2048 (--min-model-len); what is left needs --allow fp8-kv-cache"
    )
    assert "--allow fp8-kv-cache" in step.reason


def test_only_an_explicit_floor_blocks_the_models_own_maximum():
    line = "m --max-model-len 100000"
    assert launches(line, [TOO_LONG, kv(fit_length=2048)]) == ["m --max-model-len 8192", "m --max-model-len 2048"]
    assert launches(line, [TOO_LONG], Policy(min_length=9000)) == ["stop"]


def test_auto_stays_under_the_levers_and_gives_way_to_the_request():
    above = cause("lower-context", "kv-cache", "fitted-context-above-request", fit_length=16384)
    taken = steps("m --max-model-len 16384", [kv(), too_short(3000), above])
    assert [written(step.plan.launch) for step in taken] == [
        "m --max-model-len auto",
        "m --max-model-len auto --gpu-memory-utilization 0.95",
        "m --max-model-len 16384 --gpu-memory-utilization 0.95",
    ]
    assert [length_bounds(step.plan, Policy()) for step in taken] == [(4096, 16384), (4096, 16384), None]
    assert length_bounds(Plan.start(launch("m --max-model-len auto")), Policy()) is None


def test_a_fork_without_auto_gets_halving():
    rejected = cause("", "arguments", says="argument --max-model-len: Value auto cannot be converted")
    assert launches("m --max-model-len 8192", [kv(), rejected])[1] == "m --max-model-len 4096"


def test_a_fork_without_the_attention_flag_gets_the_variable():
    unknown = cause("translate-removed-flags", "arguments", flags="--attention-backend FLASHINFER")
    assert launches("m", [ATTENTION, unknown])[1] == "VLLM_ATTENTION_BACKEND=FLASHINFER m"


def test_our_invalid_backend_is_taken_back_and_the_first_ladder_goes_on():
    assert launches("m", [ATTENTION, INVALID, INVALID, INVALID, ATTENTION]) == [
        "m --attention-backend FLASHINFER",
        "m --attention-backend TRITON_ATTN",
        "m --attention-backend FLEX_ATTENTION",
        "m --enforce-eager",
        "stop",
    ]


def test_the_original_cause_is_reported_when_its_only_cure_fails():
    split = cause("tensor-to-pipeline", "parallel-layout", "split")
    no_pipeline = cause("", "parallel-layout", says="Pipeline parallelism is not supported for this model.")
    last = steps("m -tp 2", [split, no_pipeline])[-1]
    assert (last.action, last.cause) == ("stop", split)
    assert "tensor-to-pipeline led to another failure" in last.reason


def test_a_fallbacks_own_failure_may_have_its_own_cure():
    split = cause("tensor-to-pipeline", "parallel-layout")
    draft = cause("drop-speculative", "speculative", says="MTP does not support pipeline parallelism")
    assert launches("m -tp 2 -sc {}", [split, draft])[1] == "m -tp 1 --pipeline-parallel-size 2"


def test_an_unrelated_failure_is_not_blamed_on_a_fallback():
    port = cause("", "network", outlook="contended")
    last = steps("m", [ATTENTION, port])[-1]
    assert (last.cause, last.status) == (port, Exit.TRY_LATER)


def test_degenerate_output_takes_the_backend_back():
    first, second = steps("m", [ATTENTION, cause("eager-mode", id="degenerate-output")])
    assert needs_output_check(first.plan)
    assert written(second.plan.launch) == "m --attention-backend TRITON_ATTN"
    assert not needs_output_check(steps("m", [OOM])[0].plan)


def test_opposite_fixes_do_not_oscillate():
    short = cause("raise-memory-share", "kv-cache")
    assert launches("m", [OOM, short]) == ["m --gpu-memory-utilization 0.82", "stop"]
    assert launches("m", [short, OOM, OOM]) == [
        "m --gpu-memory-utilization 0.95",
        "m --gpu-memory-utilization 0.95 --max-num-seqs 64",
        "m --gpu-memory-utilization 0.95 --enforce-eager",
    ]
    experts = cause("enable-expert-parallel", "parallel-layout", "experts")
    assert launches("m -tp 2 -ep", [DENSE, experts]) == ["m -tp 2", "stop"]


def test_a_limit_that_another_fallback_lifted_is_not_the_models():
    window = cause(
        "drop-rejected-setting lower-context", "arguments", fit_length=4096, setting="--disable-sliding-window"
    )
    *_, last = steps("m --disable-sliding-window --max-model-len 32768", [window, kv()])
    assert length_bounds(last.plan, Policy()) == (8192, 32768)


def test_a_model_without_a_pipeline_is_not_offered_a_longer_one():
    heads = cause("tensor-to-pipeline", "parallel-layout", "heads")
    none = cause("pipeline-to-tensor", "parallel-layout", "no-pipeline")
    assert launches("m -tp 8", [heads, none]) == ["m -tp 4 --pipeline-parallel-size 2", "stop"]


def test_a_profile_lengthens_only_a_ladder_that_exists():
    target = on(ladders={"communication": ("disable-p2p",)})
    causes = [cause("disable-custom-all-reduce", "communication")] * 3
    assert launches("m -tp 2", causes, target=target)[1:] == [
        "NCCL_P2P_DISABLE=1 m -tp 2",
        "NCCL_P2P_DISABLE=1 m -tp 2 --disable-custom-all-reduce",
    ]
    assert launches("m -tp 2", [cause("", "communication")], target=target) == ["stop"]


@pytest.mark.parametrize(
    ("outlook", "fallbacks", "recurring", "action", "status"),
    [
        ("may-pass", "eager-mode", False, "restart", 0),
        ("may-pass", "eager-mode", True, "fallback", 0),
        ("may-pass", "", True, "restart", 0),
        ("device-lost", "eager-mode", False, "stop", 75),
        ("contended", "eager-mode", False, "fallback", 0),
        ("contended", "", False, "stop", 75),
        ("repeats", "", False, "stop", 78),
    ],
)
def test_outlook(outlook, fallbacks, recurring, action, status):
    (step,) = steps("m", [cause(fallbacks, outlook=outlook)], recurring=recurring)
    assert (step.action, step.status) == (action, status)


def test_a_restart_takes_back_what_did_not_help():
    last = steps("m", [cause("eager-mode", outlook="may-pass")] * 2, recurring=True)[-1]
    assert (last.action, written(last.plan.launch), len(last.taken_back)) == ("restart", "m", 1)


def test_a_node_with_peers_never_acts_alone():
    (step,) = steps("m --nnodes 2", [cause("eager-mode")])
    assert (step.action, step.status, step.plan.in_force) == ("stop", 78, ())
    assert "on every node: --enforce-eager (unset) → true" in step.reason
    (step,) = steps("m --headless", [cause(outlook="may-pass")])
    assert (step.action, step.status) == ("stop", 75)
    assert step_for_findings(Plan.start(launch("m -n 2 -ep")), fatal(DENSE), Policy(), Facts()).action == "stop"


@pytest.mark.parametrize(
    ("failure", "names"),
    [
        (SPECULATIVE, ["--speculative-config"]),
        (DENSE, ["--enable-expert-parallel"]),
        (cause("tensor-to-pipeline"), ["--tensor-parallel-size", "--pipeline-parallel-size"]),
        (cause("translate-removed-flags", flags="--task generate"), ["--runner", "--task"]),
        (cause("unset-variable", variable="VLLM_PORT"), ["VLLM_PORT"]),
        (cause("disable-aiter"), ["VLLM_ROCM_USE_AITER"]),
        (cause("disable-p2p"), ["NCCL_P2P_DISABLE"]),
        (cause("raise-memory-share drop-speculative", share=0.95), []),
    ],
)
def test_an_unknown_command_still_gets_its_change_named(failure, names):
    step = next_step(Plan.start(launch(""), command_known=False), failure, Policy(), Facts())
    assert [change.name for change in step.changes] == names


def test_findings_are_cured_together():
    plan = Plan.start(launch("m -sc {} -ep -tp 4 --max-model-len 100000"))
    heads, blocks = (cause("tensor-to-pipeline", "parallel-layout", name) for name in ("heads", "blocks"))
    step = step_for_findings(plan, fatal(kv(), SPECULATIVE, DENSE, heads, blocks, TOO_LONG), Policy(), Facts())
    assert written(step.plan.launch) == "m -tp 2 --max-model-len auto --pipeline-parallel-size 2"
    assert len(step.applied) == 5
    assert length_bounds(step.plan, Policy()) == (2048, 8192)


def test_one_hopeless_finding_stops():
    plan, hopeless = Plan.start(launch("m -ep")), cause("", "install")
    step = step_for_findings(plan, fatal(DENSE, hopeless), Policy(), Facts())
    assert (step.action, step.cause, step.status, step.plan) == ("stop", hopeless, 78, plan)


def test_a_flag_that_needs_a_person_is_named_with_its_replacement():
    (step,) = steps("m --rope-theta 5 --novel", [cause("translate-removed-flags", flags="--rope-theta 5 --novel")])
    assert "in its place write --hf-overrides" in step.reason
    assert "--novel is not among" in step.reason


def test_levers_are_tried_together_only_for_memory_and_only_where_permitted():
    assert launches("m", [OOM] * 3, Policy(pins=("max-num-seqs",)))[-1] == (
        "m --gpu-memory-utilization 0.82 --enforce-eager"
    )
    assert launches("m", [cause("fewer-sequences eager-mode")] * 3)[-1] == "m --max-num-seqs 16"


def test_figures_beyond_any_real_need_are_not_believed():
    assert launches("m", [cause("more-batched-tokens", min_batch=10**12)]) == ["stop"]
    assert launches("m", [cause("fewer-sequences", max_seqs=99999)]) == ["m --max-num-seqs 64"]


def test_unseen_speculation_is_dropped_only_where_the_failure_shows_it():
    plan = Plan.start(launch("m"), command_known=False)
    for says, fallback in (("in eagle.py", "drop-speculative"), ("", "eager-mode")):
        step = next_step(plan, cause("drop-speculative eager-mode", says=says), Policy(), Facts())
        assert [item.fallback for item in step.applied] == [fallback]


def test_a_profiles_ladder_does_not_follow_a_failure_of_ray():
    links = on(ladders={"communication": ("disable-p2p",)})
    lost = [cause("without-ray", "communication")] * 2
    tried = launches("m -tp 2 --distributed-executor-backend ray", lost, target=links)
    assert tried == ["m -tp 2 --distributed-executor-backend mp", "stop"]
