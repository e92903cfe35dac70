import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlaunch._logs.saved import read_origin

HEADER = "(APIServer pid=1) INFO 01-01 00:00:00 [utils.py:1] "


def recovered(text):
    launch = read_origin(text.encode()).launch
    return launch and shlex.join(launch.command.args)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("{'model_tag': 'a/b', 'model': 'a/b', 'port': 1, 'enforce_eager': True}", "a/b --port 1 --enforce-eager"),
        ("{'model': 'm', 'enable_prefix_caching': False}", "m --no-enable-prefix-caching"),
        ("{'model': 'm', 'served_model_name': ['a', '<b>']}", "m --served-model-name a '<b>'"),
        ("{'model': 'm', 'allowed_origins': ['a']}", "m --allowed-origins '[\"a\"]'"),
        ("{'model': 'm', 'middleware': ['a', 'b']}", "m --middleware a --middleware b"),
        (
            "{'model': 'm', 'attention_config': AttentionConfig(backend=<Backend.FLASHINFER: 'a.b'>, other=None)}",
            'm --attention-config \'{"backend": "FLASHINFER"}\'',
        ),
        (
            "{'model': 'm', 'compilation_config': {\"level\":3,\"dump\":null,\"on\":true}}",
            'm --compilation-config \'{"level": 3, "on": true}\'',
        ),
        ("{'model': 'm', 'port': 1, 'served_model_name': ['cut", "m --port 1"),
        ("{'model': __import__('os').getcwd() + 'x'}", None),
    ],
)
def test_non_default_arguments(printed, expected):
    assert recovered(f"{HEADER}non-default args: {printed}\n") == expected


def test_a_json_record():
    record = {"levelname": "INFO", "message": "non-default args: {'model': \"it's\", 'port': 1}", "process": 1}
    assert read_origin(json.dumps(record).encode()).launch.command.args == ("it's", "--port", "1")


def test_an_old_namespace_loses_its_defaults():
    printed = (
        "Namespace(subparser='serve', model_tag='m', config='', host=None, port=8000, allowed_origins=['*'], "
        "config_format=<ConfigFormat.AUTO: 'auto'>, tensor_parallel_size=2, swap_space=4, enforce_eager=False, "
        "limit_mm_per_prompt={'image': 2}, dispatch_function=<function serve at 0x7f>)"
    )
    expected = "m --tensor-parallel-size 2 --limit-mm-per-prompt image=2"
    assert recovered(f"INFO 01-01 00:00:00 api_server.py:1] args: {printed}\n") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$ vllm serve a/b \\\n  -tp 2 2>&1 | tee log\n", "a/b -tp 2"),
        ("I ran `vllm serve a/b --port 1` and it died\n", "a/b --port 1"),
        ("+ python -m vllm.entrypoints.openai.api_server --model m\n", "--model m"),
        ("usage: vllm serve [model_tag] [options]\n", None),
        ("vllm serve crashes on my machine\n", None),
        (f"{HEADER}With vllm serve MODEL --x you could\n", None),
    ],
)
def test_a_typed_command(text, expected):
    assert recovered(text) == expected


def test_variables_ahead_of_a_typed_command():
    assert read_origin(b"$ VLLM_USE_V1=0 vllm serve a/b\n").launch.overrides == {"VLLM_USE_V1": "0"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("vLLM API server version 0.6.6.post2.dev9\nAutomatically detected platform cpu.", ("0.6.6", "cpu", None)),
        ("█     █ ▀▄▀ █  version 0.24.0\n[rocm.py:12] on gfx1100", ("0.24.0", "rocm", "gfx1100")),
        ("█ version 20260706.dev3\nNVIDIA RTX PRO 6000", (None, None, "sm120")),
        ("Initializing a V1 LLM engine (v0.1.dev9) with device_config=cpu, /lib/aarch64/", (None, "cpu", "aarch64")),
        ("ROCM Version : Could not collect\nsupports sm_50 sm_90", (None, None, None)),
    ],
)
def test_version_and_hardware(text, expected):
    origin = read_origin(text.encode())
    assert (origin.version and str(origin.version), origin.platform, origin.arch) == expected


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*"{}[]()<>,:='\"\\\0 -", "'model'", "1e999", "A.B", "None", "f(", ", ", "\ud800"])))
def test_any_printed_text_gives_words_or_nothing(parts):
    for lead in ("non-default args: {'model': ", "args: Namespace(model=", "vllm serve a/b "):
        launch = read_origin((lead + "".join(parts)).encode(errors="surrogatepass")).launch
        assert launch is None or all(isinstance(word, str) for word in launch.command.args)
