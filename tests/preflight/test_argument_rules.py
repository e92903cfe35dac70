import pytest

from tests.preflight.machines import found, machine, only, vllm

ROCM = {"install": vllm("rocm"), "hardware": machine(2, platform="rocm")}


@pytest.mark.parametrize(
    ("words", "severity"),
    [
        (["–port", "8000"], "fatal"),
        (["—enforce-eager"], "fatal"),
        (["--max–model-len", "100"], "fatal"),
        (["--port\u00a08000"], "fatal"),
        (["--speculative-config", "{“method”: “ngram”}"], "fatal"),
        (["--speculative-config", '‘{"method":"ngram"}’'], "fatal"),
        (["--max-model-len", "“100”"], "fatal"),
        (["--served-model-name", "name", "–port", "8000"], "warning"),
        (["--api-key", "“key”"], "warning"),
        (["--chat-template", "Say “hello” — politely"], None),
        (["--hf-overrides", '{"note": "“hi”"}'], None),
        (["--some-new-config", "{“a”}"], "warning"),
    ],
)
def test_typography(words, severity):
    assert found("s3://model", *words).get("typographic-characters") == severity


def test_a_secret_after_a_broken_flag_is_not_shown():
    assert only("s3://model", "–api-key=hunter2").evidence[0].text.startswith("–api-key is typed")


def test_removed_flags_are_named_with_their_replacements():
    cause = only("--swap-space", 4, "--task", "embed")
    assert set(cause.values["flags"].split()) == {"--swap-space", "--task"}
    assert "--task (use --runner" in cause.evidence[0].text


@pytest.mark.parametrize("install", [None, vllm(version=None), vllm(version="0.11.0")])
def test_a_flag_is_removed_only_in_a_version_known_to_lack_it(install):
    assert found("--swap-space", 4, "--brand-new-flag", install=install) == {}


def test_a_removed_variable_is_fatal_only_where_vllm_is_strict():
    assert found(VLLM_USE_V1="1") == {"removed-variables": "warning"}
    assert found("--fail-on-environ-validation", VLLM_USE_V1="1") == {"removed-variables": "fatal"}


@pytest.mark.parametrize(
    ("env", "version", "expected"),
    [
        ({"VLLM_USE_V2_MODEL_RUNNER": "0"}, "0.35.0", {"variable-rejected": "fatal"}),
        ({"VLLM_USE_V2_MODEL_RUNNER": "1"}, "0.35.0", {}),
        ({"VLLM_USE_V2_MODEL_RUNNER": "0"}, "0.32.0", {}),
    ],
)
def test_the_removed_model_runner(env, version, expected):
    assert found(install=vllm(version=version), **env) == expected


def test_a_service_link_in_vllm_port():
    cause = only(VLLM_PORT="tcp://10.0.0.1:8000")
    assert (cause.fallbacks, cause.values) == (("unset-variable",), {"variable": "VLLM_PORT"})
    assert found(VLLM_PORT="29500") == {}


def test_a_near_miss_matters_only_without_the_right_name():
    assert "ROCR_VISIBLE_DEVICES" in only(ROCM_VISIBLE_DEVICES="0", **ROCM).evidence[0].text
    assert found(ROCM_VISIBLE_DEVICES="0", ROCR_VISIBLE_DEVICES="0", **ROCM) == {}


@pytest.mark.parametrize(
    ("env", "where", "severity"),
    [
        ({"HIP": "0", "CUDA": "1"}, ROCM, "fatal"),
        ({"HIP": "0", "CUDA": "1"}, ROCM | {"install": vllm("rocm", "0.11.0")}, "warning"),
        ({"HIP": "0", "CUDA": "1"}, {}, None),
        ({"HIP": "0", "CUDA": "0"}, ROCM, None),
        ({"HIP": "0", "CUDA": ""}, ROCM, None),
        ({"ROCR": "2,3", "HIP": "2,3"}, ROCM, "warning"),
        ({"ROCR": "2,3", "HIP": "0,1"}, ROCM, None),
    ],
)
def test_visibility_variables(env, where, severity):
    variables = {f"{name}_VISIBLE_DEVICES": value for name, value in env.items()}
    assert found(**where, **variables).get("visible-devices-conflict") == severity


def test_a_config_file_that_vllm_would_not_load():
    assert found("--config=team.yaml") == {"config-file-ignored": "warning"}
    assert found("--config", "team.yaml") == {}


@pytest.mark.parametrize(
    ("words", "version", "severity"),
    [
        ([], "0.32.0", "fatal"),
        ([], "0.6.6", "warning"),
        (["--enable-lora"], "0.32.0", None),
        (["--headless"], "0.32.0", None),
    ],
)
def test_adapters_need_lora_where_a_server_loads_them(words, version, severity):
    findings = found("m", "--lora-modules", "a=b", *words, install=vllm(version=version))
    assert findings.get("lora-not-enabled") == severity


def test_a_batch_too_small_for_the_other_settings_has_its_cure():
    words = ("m", "--max-num-batched-tokens", 256)
    assert only(*words, "--max-num-seqs", 257).fallbacks == ("fewer-sequences",)
    unchunked = (*words, "--no-enable-chunked-prefill", "--max-model-len", 257)
    assert only(*unchunked).fallbacks == ("more-batched-tokens", "lower-context")
    assert found(*words, "--max-num-seqs", 256) == found(*unchunked, install=vllm(version="0.11.0")) == {}
