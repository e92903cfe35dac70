import json
import shlex

import pytest

from vlaunch._command import Command, Launch, Redactor, load_command, shell_line

SECRET = "zq81-very-secret"


def redactor(*words, **variables):
    return Redactor.for_launch(Launch(Command.parse(["m", *words]), variables))


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "other-key-1", SECRET],
        [f"--api_k={SECRET}"],
        ["--api", SECRET],
        ["--apikey", SECRET],
        ["--api-key", SECRET, "--api-key", "the-last-wins"],
        ["--hf-token", SECRET],
        ["--watermark-config", json.dumps({"key": SECRET})],
        ["--watermark-config.key", SECRET],
        ["--model-loader-extra-config", json.dumps({"s3": {"secretAccessKey": SECRET}})],
        ["--model-loader-extra-config", f"{{'password': '{SECRET}'"],
        ["--kv-transfer-config.extra.auth_token", SECRET],
        ["--kv-transfer-config.extra", json.dumps({"url": f"redis://:{SECRET}@cache:6379"})],
        ["--tokenizer", f"https://bucket/t?X-Amz-Signature={SECRET}&a=1"],
        ["--otlp-traces-endpoint", f"https://{SECRET}@collector/"],
        ["--future-access-token", SECRET],
    ],
    ids=" ".join,
)
def test_secrets_in_arguments(words):
    assert redactor(*words).text(f"saw {SECRET}.") == "saw ***."
    assert SECRET not in " ".join(Redactor().words(words))


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "VLLM_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "IMAGE_API_KEY", "github_pat"]
)
def test_secrets_in_variables(name):
    assert redactor(**{name: SECRET}).data(f"saw {SECRET}\n".encode()) == b"saw ***\n"


def test_secrets_in_a_config_file_also_after_their_removal(tmp_path):
    (tmp_path / "c.yaml").write_text(f"hf_token: {SECRET}")
    command = load_command(["m", "--config", str(tmp_path / "c.yaml")]).remove("--hf-token")
    assert Redactor.for_launch(Launch(command)).text(SECRET) == "***"


@pytest.mark.parametrize("secret", ["it's\\a\"kéy", "first-line\nsecond-line", "with space's"])
@pytest.mark.parametrize("form", [str, repr, json.dumps, shlex.quote, lambda text: repr(json.dumps(text))])
def test_escaped_forms(secret, form):
    assert not any(map(str.isalpha, redactor("--api-key", secret).text(form(secret))))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("args: {'api_key': ['a', \"b'c\"], 'port': 1}", "args: {'api_key': ['***', \"***\"], 'port': 1}"),
        ("Namespace(api_key='a', hf_token=None)", "Namespace(api_key='***', hf_token=None)"),
        ('{"msg": "{\\"hf_token\\": \\"a\\"}"}', '{"msg": "{\\"hf_token\\": \\"***\\"}"}'),
        ("+ vllm serve m --api-key sk-1 sk-2 --port 1", "+ vllm serve m --api-key *** --port 1"),
        ("['serve', '--api-key', 'abc', '--port']", "['serve', '--api-key', '***', '--port']"),
        ("export HF_TOKEN=abc VLLM_API_KEY='a b'", "export HF_TOKEN=*** VLLM_API_KEY='***'"),
        ("api-key: abc", "api-key: ***"),
        ("bad token hf_" + "aB3" * 12 + "!", "bad token ***!"),
        ("value b'Bearer  s3cret1234'", "value b'Bearer  ***'"),
        ("Authorization: Bearer " + "ey.J1" * 400, "Authorization: Bearer ***"),
        ("'watermark_config': {'gamma': 1, 'key': 42}", "'watermark_config': {'gamma': 1, 'key': ***}"),
        ("GET https://u:p@ss@host/x?sig=abc&n=1", "GET https://u:***@host/x?sig=***&n=1"),
        ('input_value=\'{"password": "cut-sho', 'input_value=\'{"password": ***'),
    ],
    ids=lambda text: text[:24],
)
def test_unknown_secrets_by_pattern(line, expected):
    assert Redactor().text(line) == expected


@pytest.mark.parametrize(
    "line",
    [
        "--max-num-seqs 1 --tensor-parallel-size 1 in the latest test, line 1",
        "Pass --hf-token or set HF_TOKEN=<token>; HF_TOKEN: it is not set. Use --api-key KEY.",
        "tokenizer='org/model', eos_token='</s>', max_tokens=16, hf_token=True, api_key=None, 'api_key': []",
        "KeyError: 'model.layers.0'; missing key: 'lm_head'; hf_overrides={} hf_hub_download(",
        "Missing bearer token at http://127.0.0.1:8000/v1 for someone@example.com",
        '{"url":"http://host:80","mail":"a@b"} \udcff\r\n',
    ],
)
def test_other_text_is_untouched_even_with_short_keys(line):
    variables = {"HF_TOKEN_PATH": "org/model", "TOKENIZERS_PARALLELISM": "model.layers", "EOS_TOKEN": "max_tokens"}
    assert redactor("--api-key", "1", "test", "num", **variables).text(line) == line


def test_a_short_key_is_masked_where_it_is_named():
    text = "--api-key test --seed 1; Bearer test; {'api_key': ['test']}; {'pass': 'test'}; a test"
    expected = "--api-key *** --seed 1; Bearer ***; {'api_key': ['***']}; {'pass': '***'}; a test"
    assert redactor("--api-key", "test").text(text) == expected


def test_words_keep_their_number_and_the_rest_of_the_json():
    words = [
        "m",
        "--api-key",
        "1",
        "2",
        "-tp",
        "1",
        "-sc",
        '{"num_speculative_tokens":1}',
        "-cc",
        '{"token":"x","n":1}',
    ]
    assert Redactor().words(words) == [*words[:2], "***", "***", *words[4:9], '{"token": "***", "n": 1}']


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "unit",
    [
        "api_key='",
        'api_key=\\"',
        "api_key=['a', ",
        "secret: ",
        "://a:",
        "://",
        "a",
        "-",
        "hf_",
        "watermark_config",
        "'",
    ],
)
def test_a_hostile_line_does_not_stall(unit):
    for line in (unit * (300_000 // len(unit)), unit + "\\'" * 150_000):
        assert redactor("--api-key", SECRET, "-cc", "{" + line).text(f"{line}\n{SECRET}").endswith("\n***")


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "sk-12345678", "k2", "--hf-token=hf_12345678"],
        ["--model-loader-extra-config", '{"password": "pw-12345678", "a": "b"}'],
        ["--otlp-traces-endpoint", "https://user:pw-12345678@host/x?token=abcdefgh12&a=b"],
        ["--watermark-config", '{"key": 12345678}'],
        ["--watermark-config.key", "12345678"],
    ],
)
def test_a_shell_line_survives_another_redaction(words):
    launch = Launch(Command.parse(["m", *words]), overrides={"HF_TOKEN": "t-12345678"})
    line = shell_line(launch)
    assert "12345678" not in line
    assert Redactor.for_launch(launch).text(line) == line


def test_a_placeholder_shelters_no_secret():
    assert "hunter2" not in Redactor().text("""--api-key "${API_KEY:?}" 'hunter2'""" + " password=hunter2")
