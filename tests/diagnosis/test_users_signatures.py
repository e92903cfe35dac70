import json
import re
from pathlib import Path

import pytest

from tests.diagnosis.logs import analyze, engine_failure
from vlaunch._catalogue import Note, finding_of, load_catalogue
from vlaunch._cli.main import main
from vlaunch._diagnosis import Ending
from vlaunch._types.errors import UserError

MANUAL = (Path(__file__).parents[2] / "docs" / "failures.md").read_text()
EXAMPLE = re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
LINE = "RuntimeError: acme_gemm: tile 256 does not fit: CUDA out of memory"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "signatures.toml"
    path.write_text(EXAMPLE)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_manuals_example_wins_over_a_built_in_signature(file, encoding):
    file.write_bytes(EXAMPLE.replace("\n", "\r\n").encode(encoding))
    cause = analyze(engine_failure(LINE), catalogue=load_catalogue(file)).cause()

    assert (cause.id, cause.fallbacks) == ("acme-tile", ("switch-linear-backend", "eager-mode"))
    assert "256" in cause.summary


def test_a_signature_with_one_of_our_ids_replaces_it(file):
    file.write_text(EXAMPLE.replace("acme-tile", "disk-full"))

    (entry,) = (entry for entry in load_catalogue(file) if entry.id == "disk-full")

    assert entry.from_user
    assert finding_of(Note(entry.rule, "", True)).cause.category.value == "host-resources"


def test_a_replacement_gives_its_words_to_an_ending_too(file):
    file.write_text(EXAMPLE.replace("acme-tile", "oom-killed"))

    assert analyze("", catalogue=load_catalogue(file)).cause(Ending(oom_killed=True)).advice == "Set ACME_TILE=128."


def test_a_lone_value_stands_for_a_list_of_one(file):
    file.write_text(
        '[signature]\nid = "a"\ncategory = "kernel"\nsummary = "A"\npatterns = "acme_gemm"\n'
        '[[signature.when]]\ntext = "tile"\n[signature.case]\ntext = "256"\nfallbacks = "eager-mode"\n'
    )

    assert analyze(engine_failure(LINE), catalogue=load_catalogue(file)).cause().fallbacks == ("eager-mode",)


@pytest.mark.parametrize(("size", "advice"), [("256", "Halve 256."), ("8", "Set ACME_TILE=128.")])
def test_a_case_may_have_advice_of_its_own(file, size, advice):
    file.write_text(f'{EXAMPLE}\n[[signature.case]]\ntext = "256"\nadvice = "Halve {{size}}."\n')
    log = engine_failure(f"RuntimeError: acme_gemm: tile {size} does not fit")

    assert analyze(log, catalogue=load_catalogue(file)).cause().advice == advice


def test_a_users_line_is_read_in_a_flood(file):
    log = "chatter\n" * 5000 + "acme_gemm: tile 8 does not fit\n"

    assert analyze(log, catalogue=load_catalogue(file)).cause().id == "acme-tile"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("patterns =", "pattern =", "signature[acme-tile].pattern is not a known key; did you mean patterns?"),
        ("[[signature]]", "[[signatures]]", "signatures is not a known key; did you mean signature?"),
        ('"kernel"', '"kernal"', "category has the unknown name 'kernal'; did you mean kernel?"),
        ('"kernel"', "3", "category has the unknown name 3"),
        ('"eager-mode"', '"eager"', "fallbacks has the unknown name 'eager'; did you mean eager-mode?"),
        ('"eager-mode"', "1", "fallbacks must be text in quotes"),
        ('"acme-tile"', '"Acme tile"', "id must be up to 64 lower-case"),
        ("tile {size} does", "tile (.*) does", "not a regular expression"),
        ("of {size}", "of {sise}", "summary uses {sise}, which no pattern takes; did you mean size?"),
        ("summary =", "# summary =", "summary is missing"),
        ("patterns =", "# patterns =", "signature[acme-tile] has no patterns"),
        ("patterns = [", 'patterns = ["*", ', "would match every line"),
        ("patterns =", 'when = { phases = "lodaing" }\npatterns =', "did you mean loading?"),
        ("[[signature]]", "format = 2\n[[signature]]", "this vlaunch does not know"),
        ("[[signature]]", f"{EXAMPLE}\n[[signature]]", "uses the id 'acme-tile' twice"),
        ("patterns =", 'rule = "host:disk"\npatterns =', "rule is not a known key"),
    ],
)
def test_mistakes_are_named(file, old, new, complaint):
    file.write_text(EXAMPLE.replace(old, new))

    with pytest.raises(UserError, match=f"{re.escape(str(file))}.*{re.escape(complaint)}"):
        load_catalogue(file)


def test_explain_lists_ours_the_users_and_the_checks(file, capsys):
    assert main(["explain", "--signatures", str(file), "--json"]) == 0
    listed = {entry["id"]: entry for entry in json.loads(capsys.readouterr().out)["signatures"]}

    assert listed["acme-tile"]["patterns"] == ["acme_gemm: tile {size} does not fit"]
    assert listed["port-in-use"]["preflight"]
    assert not listed["peer-gone"]["preflight"]


@pytest.mark.parametrize(
    ("word", "shown", "absent"),
    [("libnuma-missing", "apt install libnuma1", "disk-full"), ("network", "hub-unreachable", "disk-full")],
)
def test_explain_takes_an_id_or_a_category(capsys, word, shown, absent):
    assert main(["explain", word]) == 0
    output = " ".join(capsys.readouterr().out.split())

    assert shown in output
    assert absent not in output


def test_explain_suggests_the_nearest_id(capsys):
    assert main(["explain", "libnuma"]) == 2
    assert "did you mean libnuma-missing?" in capsys.readouterr().err


def test_a_users_condition_holds_for_a_flag_whatever_its_value(file):
    file.write_text(
        '[[signature]]\nid = "mine"\ncategory = "kernel"\nsummary = "Mine"\npatterns = "acme"\nwhen.flags = "--dtype"'
    )

    assert analyze(engine_failure(LINE), "--dtype", "auto", catalogue=load_catalogue(file)).cause().id == "mine"
