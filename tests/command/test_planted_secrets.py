"""A secret, planted anywhere that one can stand, appears in nothing that we write."""

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlaunch._command import Command, Launch, Redactor, changes_between, load_command, shell_line
from vlaunch._facts import Facts
from vlaunch._facts.host import Install
from vlaunch._facts.inventory import take_inventory

# SECRET marks the place.
ARGUMENTS = [
    *("--api-key SECRET", "--api-key=SECRET", "--api_k first-key-1 SECRET", "--hf-token SECRET", "--new-token SECRET"),
    *("--api-key -SECRET", "--api-key --SECRET", "--api-key first-key-1 -xSECRET", "--hf-token -xSECRET"),
    *("—api-key SECRET", "–hf-token=SECRET", "–-api_key SECRET", "--api‑key SECRET", "-hf-token SECRET"),
    *("--served-model-name a —api-key SECRET", "-- --api-key SECRET", "--kv-transfer-config.a.auth_token SECRET"),
    """--model-loader-extra-config '{"s3": {"secretAccessKey": "SECRET"}, "url": "redis://:SECRET@a"}'""",
    *("""-sc '{"password": "SECRET"'""", "--tokenizer https://a/b?sig=SECRET", "--tool-server me:SECRET@tools:80"),
]
VARIABLES = [
    *(f"{name}=SECRET" for name in ("HF_TOKEN", "HF_TOKEN_READ", "HF_TOKEN_ALICE", "NGC_KEY", "MY_KEY_2", "db_pass")),
    *("https_proxy=me:SECRET@proxy:3128", "ALL_PROXY=CORP\\me:SECRET@[::1]", "HF_ENDPOINT=https://me:SECRET@hub"),
]
PROGRAMS = [
    *(f"env {shlex.quote(variable)} vllm serve" for variable in VARIABLES),
    *(f"docker run {words} image" for words in ("-e A_KEY=SECRET", "--env=A_KEY=SECRET", "--env A=1,A_KEY=SECRET")),
    *("srun -- vllm serve --api-key SECRET", "env 'A_KEY=SECRET and more' vllm serve"),
    *("""sh -c 'A_KEY=SECRET vllm serve "$@"' -""", """sh -c 'export A_KEY="SECRET"; vllm serve "$@"' -"""),
    """sh -c 'vllm serve --api-key SECRET "$@"' -""",
]
CONFIGS = ["api-key: SECRET", "api_key: [-SECRET]", "hf-overrides: {token: SECRET}"]
PLACES = [
    *(("arguments", text) for text in ARGUMENTS),
    *((place, text) for text in VARIABLES for place in ("inherited", "overrides")),
    *(("program", text) for text in PROGRAMS),
    *(("config", text) for text in CONFIGS),
]


def launch_with(place, text, folder):
    words, program = ["m", *shlex.split(text if place == "arguments" else "")], text if place == "program" else "vllm"
    if place == "config":
        (folder / "c.yaml").write_text(text)
        words += ["--config", str(folder / "c.yaml")]
    variables = {place: dict([text.split("=", 1)])} if place in ("inherited", "overrides") else {}
    return Launch(load_command(words, program).expanded(), **variables)


@pytest.mark.parametrize(("place", "text"), PLACES)
def test_a_planted_secret_is_in_nothing_that_is_rendered(tmp_path, place, text):
    @settings(max_examples=4, database=None)
    @given(st.text("aZ7_.~", min_size=4, max_size=20).map("x9{}Qz".format))
    def stays_hidden(secret):
        launch = launch_with(place, text.replace("SECRET", secret), tmp_path)
        redactor, command = Redactor.for_launch(launch), launch.command
        line = shell_line(launch, command.program)
        # What vLLM, or a wrapper under `set -x`, could print back.
        words = [*command.program, *command.args, *launch.environment.values()]
        echoes = [form(words) for form in (" ".join, shlex.join, repr, json.dumps)]
        changes = changes_between(Launch(Command.parse([])), launch)
        written = [line, *redactor.words(command.args), *Redactor().program(command.program)]
        written.append(take_inventory(launch, Facts(install=Install(command.program, command.program))))
        assert secret not in repr([written, [redactor.text(text) for text in (*echoes, repr(changes))]])
        assert redactor.text(line) == line

    stays_hidden()


@pytest.mark.parametrize(
    "line",
    [
        "+ vllm serve m —api-key SECRET",
        "+ vllm serve m --api-key -SECRET",
        "HF_TOKEN_READ=SECRET",
        "https_proxy=me:SECRET@proxy:3128",
    ],
)
def test_a_log_from_elsewhere_is_masked_by_its_shape(line):
    assert "abc123" not in Redactor().text(line.replace("SECRET", "abc123"))


@pytest.mark.parametrize(
    "line",
    [
        "env CUDA_VISIBLE_DEVICES=0,1 HF_TOKEN_PATH=/a TOKEN_BUDGET=100000000 EOS_TOKEN_2=end-of-text vllm serve",
        "docker run -e HF_TOKEN -v /a:/b@c --user me:group image:v1@sha256:0a1b --lora-modules a=./a",
        """sh -c 'HF_TOKEN=$MINE A_KEY="$(cat key)" vllm serve "$@"' -""",
        "vllm serve --hf-token --plugin-switch --hf-token -O3 --hf-token -tp 2 --hf-token -r0",
    ],
)
def test_a_command_without_secrets_keeps_its_words_and_so_its_launch_key(line):
    assert Redactor().program(shlex.split(line)) == shlex.split(line)


def test_a_variable_in_the_command_is_asked_for_by_its_name():
    line = shell_line(Launch(Command.parse(["m"])), ["env", "NGC_KEY=abc", "vllm", "serve"])
    assert line == 'env NGC_KEY="${NGC_KEY:?}" vllm serve m'
