import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.facts.model.folders import BLOCK_FP8, LLAMA, QWEN_MOE, read, write_model
from vlaunch._facts.model import ModelFacts, tensor_parallel_fits
from vlaunch._facts.model.config import facts_of
from vlaunch._facts.model.facts import Lengths
from vlaunch._facts.model.fields import architectures
from vlaunch._facts.model.tensors import quantized_layers

YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 8192}
VISION = {"architectures": ["Qwen3VLForConditionalGeneration"], "text_config": LLAMA, "vision_config": {}}


@pytest.mark.parametrize(
    ("extra", "lengths"),
    [
        ({}, Lengths(8192, 8192)),
        ({"seq_length": 4096.0}, Lengths(4096, 4096)),
        ({"model_max_length": 20000}, Lengths(20000, 20000)),
        ({"rope_scaling": {"type": "linear", "factor": 2.0}}, Lengths(16384, 16384)),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, Lengths(8192, 8192)),
        ({"rope_scaling": {"type": "longrope", "factor": 8}}, Lengths(8192, 8192, is_default=False)),
        ({"rope_parameters": YARN}, Lengths(32768, 8192)),
        ({"rope_scaling": {"type": "linear", "factor": 8}, "model_type": "gemma3_text"}, Lengths(8192, 8192)),
        ({"rope_parameters": {"full_attention": YARN, "sliding_attention": {"rope_type": "default"}}}, None),
        ({"rope_scaling": YARN, "rope_parameters": {"rope_type": "default"}}, None),
        ({"max_position_embeddings": None}, None),
        ({"model_max_length": 1e30}, None),
    ],
)
def test_lengths(extra, lengths):
    assert facts_of(LLAMA | extra).lengths == lengths


def test_an_embedding_model_takes_its_length_from_its_sentence_configuration(tmp_path):
    (write_model(tmp_path) / "sentence_bert_config.json").write_text('{"max_seq_length": 32768}')
    assert (read(tmp_path).max_length, read(tmp_path).cache) == (32768, ())


@pytest.mark.parametrize(
    ("config", "is_moe", "has_mtp"),
    [
        (LLAMA, False, False),
        (VISION, False, False),
        (QWEN_MOE, True, False),
        (LLAMA | {"moe_layers": [1], "use_mtp": True}, None, None),
        (LLAMA | {"architectures": ["NovelForCausalLM"]}, None, None),
        (QWEN_MOE | {"architectures": ["Qwen3NextForCausalLM"]}, True, None),
        (QWEN_MOE | {"architectures": ["DeepseekV3ForCausalLM"], "num_nextn_predict_layers": 1}, True, True),
    ],
)
def test_absence_is_claimed_only_for_architectures_known_to_lack_the_part(config, is_moe, has_mtp):
    assert (facts_of(config).is_moe, facts_of(config).has_mtp) == (is_moe, has_mtp)


@pytest.mark.parametrize(
    ("extra", "cache"),
    [
        ({}, [(4, 4, 128, None)]),
        ({"head_dim": 128}, [(4, 4, 256, None)]),
        ({"sliding_window": 4096}, [(4, 4, 128, 4096)]),
        ({"sliding_window": 4096, "use_sliding_window": False}, [(4, 4, 128, 4096)]),
        ({"model_type": "qwen2", "sliding_window": 9, "use_sliding_window": False}, [(4, 4, 128, None)]),
        ({"model_type": "mistral"}, [(4, 4, 128, 4096)]),
        ({"model_type": "mistral", "sliding_window": None}, [(4, 4, 128, None)]),
        ({"model_type": "llama4_text"}, [(1, 4, 128, None), (3, 4, 128, 8192)]),
        ({"layer_types": ["full_attention", "linear_attention"] * 2}, [(2, 4, 128, None)]),
        ({"hybrid_override_pattern": "M*EM"}, [(1, 4, 128, None)]),
        ({"full_attention_interval": 4}, [(1, 4, 128, None)]),
        ({"num_kv_shared_layers": 1, "global_head_dim": 128, "num_global_key_value_heads": 2}, [(3, 2, 256, None)]),
        ({"kv_lora_rank": 512, "qk_rope_head_dim": 64}, [(4, 1, 576, None)]),
        ({"is_causal": False}, []),
        ({"architectures": ["NovelForCausalLM"]}, []),
    ],
)
def test_what_the_layers_keep_in_the_cache(extra, cache):
    assert list(facts_of(LLAMA | extra).cache) == cache


@pytest.mark.parametrize(("scheme", "bits"), [(None, None), ({"num_bits": 8}, 8), ("FP8", 8), ("NVFP4", 4)])
def test_a_checkpoint_can_narrow_the_cache(scheme, bits):
    assert facts_of(LLAMA | {"quantization_config": {"kv_cache_scheme": scheme}}).cache_bits == bits


def test_overrides_merge_into_the_text_configuration(tmp_path):
    model = read(write_model(tmp_path, VISION), "--hf-overrides.text_config.max_position_embeddings", 100)
    assert (model.max_length, model.attention_heads, model.is_known) == (100, 12, True)


def test_the_configuration_can_come_from_another_folder(tmp_path):
    weights, other = write_model(tmp_path / "a"), write_model(tmp_path / "b", QWEN_MOE)
    (weights / "config.json").unlink()
    model = read(weights, "--hf-config-path", other)
    assert (model.is_moe, model.problems) == (True, ())


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (LLAMA | {"architectures": ["NovelForCausalLM"]}, []),
        (LLAMA | {"speculators_config": {"verifier": {}}}, []),
        (LLAMA, ["--config-format", "mistral"]),
        (LLAMA, ["--model-impl", "transformers"]),
        (LLAMA, ["--hf-overrides", "not json"]),
        (VISION, ["--hf-overrides", json.dumps({"rope_scaling": YARN})]),
    ],
)
def test_what_can_give_the_configuration_another_meaning_makes_the_model_unknown(tmp_path, config, flags):
    model = read(write_model(tmp_path, config), *flags)
    assert (model.attention_heads, model.is_known) == (12, False)


@pytest.mark.parametrize(("size", "fits"), [(1, True), (2, True), (3, False), (4, True), (5, False), (12, True)])
def test_heads_are_divided_and_key_value_heads_divided_or_copied(size, fits):
    assert tensor_parallel_fits(facts_of(LLAMA | {"vocab_size": 1536}), size, False) is fits


def test_nothing_is_claimed_about_an_unread_model():
    assert tensor_parallel_fits(ModelFacts(), 2, False) is None


def test_expert_parallel_keeps_quantized_experts_whole(tmp_path):
    expert = {"model.layers.0.mlp.experts.0.down_proj.weight": ("F8_E4M3", [768, 768])}
    model = read(write_model(tmp_path, QWEN_MOE | BLOCK_FP8, expert))
    assert [tensor_parallel_fits(model, *layout) for layout in ((2, False), (4, False), (4, True))] == [
        True,
        False,
        True,
    ]


def test_the_table_qualifies_only_architectures_that_it_knows():
    table = architectures()
    known = table["dense"] + table["experts"] + table["others"]
    assert len(known) == len(set(known))
    assert set(table["experts-by-count"] + table["no-cache"]) <= set(known)
    assert set(known).isdisjoint(table["tensors-only"])


KEYS = st.sampled_from(
    [*QWEN_MOE, *YARN, "text_config", "rope_scaling", "quantization_config", "layer_types", "weight_block_size"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(database=None)
@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_configuration_gives_plausible_facts(changes):
    config = LLAMA | BLOCK_FP8 | changes
    model = facts_of(config)
    assert all(value is None or value > 0 for value in (model.max_length, model.attention_heads, model.layers))
    assert all(layer.block > 0 for layer in quantized_layers(config, model, []))


@pytest.mark.parametrize(
    ("layers", "cache"),
    [
        ({"01": {"head_dim": 512, "num_key_value_heads": 2}}, ((1, 2, 1024, None), (1, 4, 512, 1024))),
        ({"1": {"head_dim": 512, "intermediate_size": 64}}, ()),
        ({"0": {"head_dim": 512}}, ()),
        ({"1": 7}, ()),
    ],
)
def test_gemma_4_is_known_as_newer_transformers_save_it(layers, cache):
    config = LLAMA | {"architectures": ["Gemma4ForCausalLM"], "model_type": "gemma4_text", "per_layer_config": layers}
    config |= {"head_dim": 256, "sliding_window": 1024, "layer_types": ["sliding_attention", "full_attention"]}
    assert facts_of(config).cache == cache
