"""A failure inside a package is held against the versions that vLLM, or that package, declares."""

import pytest

from tests.diagnosis.logs import analyze, uncaught
from tests.installed_double import add_package
from vlaunch._facts.host import Install
from vlaunch._preparation import checked_against_the_install

SITE = "/venv/lib/site-packages"
MISSING = "ModuleNotFoundError: No module named 'triton'"
IN_GRAMMAR = ("v1/structured_output/backend.py:<module>", f"{SITE}/xgrammar/kernels.py:<module>")


@pytest.fixture
def added(tmp_path):
    """What the install adds to a failure's advice."""

    def added(requires, exception=MISSING, frames=IN_GRAMMAR, argv=("vllm", "serve")):
        add_package(tmp_path, "vllm", "0.32.0", requires)
        cause = analyze(uncaught(exception, *frames)).cause()
        install = Install(argv, package=tmp_path / "vllm", site_folders=(tmp_path,))
        advice = checked_against_the_install(cause, install).advice
        assert advice.endswith(cause.advice)
        return advice.removesuffix(cause.advice).partition(". Make those agree")[0]

    return added


@pytest.mark.parametrize(
    ("requires", "installed", "is_unmet"),
    [
        (["xgrammar==0.2.8"], "0.1.11", True),
        (["no requirement at all", 'xgrammar==0.2.8; python_version >= "3"'], "0.1.11", True),
        (["xgrammar==0.2.8"], "0.2.8+cpu", False),
        (["xgrammar==0.2.8+cpu"], "0.2.8", False),
        (["xgrammar==0.2.8"], "0.2.8a0+vendor", False),
        (["xgrammar==0.2.8"], "no.version", False),
        (['xgrammar==0.2.8; extra == "bench"'], "0.1.11", False),
        (['xgrammar==0.2.8; sys_platform == "win32"'], "0.1.11", False),
        (["xgrammar", "absent>=2"], "0.1.11", False),
    ],
)
def test_the_package_that_raised_is_named_if_vllm_needs_another_version(tmp_path, added, requires, installed, is_unmet):
    add_package(tmp_path, "xgrammar", installed)

    assert added(requires) == (f"vLLM needs xgrammar==0.2.8, but {installed} is installed" if is_unmet else "")


def test_a_package_is_found_by_the_module_that_the_message_names(tmp_path, added):
    add_package(tmp_path, "pillow", "9.2.0", module="PIL")

    advice = added(["pillow>=12"], "ImportError: cannot import name 'Resampling' from 'PIL.Image'", ["a.py:<module>"])

    assert advice == "vLLM needs pillow>=12, but 9.2.0 is installed"


def test_without_a_word_from_vllm_the_packages_own_needs_count(tmp_path, added):
    add_package(tmp_path, "torch", "2.13.0")
    add_package(tmp_path, "torchvision", "0.20.1", ["torch==2.5.1"])
    frames = ["a.py:<module>", f"{SITE}/torchvision/ops.py:<module>", f"{SITE}/torch/library.py:register"]

    advice = added(["torchvision"], "RuntimeError: operator torchvision::nms does not exist", frames)

    assert advice == "torchvision 0.20.1 needs torch==2.5.1, but 2.13.0 is installed"


@pytest.mark.parametrize(
    "other",
    [
        {"frames": [f"{SITE}/xgrammar/hooks.py:call", "a.py:<module>"]},
        {"frames": [f"{SITE}/transformers/models/xgrammar/a.py:<module>"]},
        {"exception": "OSError: [Errno 28] No space left on device"},
        {"argv": ("docker", "run", "vllm")},
    ],
    ids=["raised-by-vllm", "inner-folder", "exact-cause", "runs-elsewhere"],
)
def test_a_broken_pin_that_has_no_part_in_the_failure_is_not_blamed(tmp_path, added, other):
    add_package(tmp_path, "xgrammar", "0.1.11")

    assert added(["xgrammar==0.2.8"], **other) == ""
