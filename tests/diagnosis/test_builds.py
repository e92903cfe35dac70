"""A failed build is reported with the compiler's own first error."""

import pytest

from tests.diagnosis.logs import WRAPPER, analyze, engine_failure, info, logged, traceback

NINJA = "subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1."
GCC = "subprocess.CalledProcessError: Command '['/usr/bin/gcc', 'a.c']' returned non-zero exit status 1."
JIT = "/flashinfer/jit/cpp_ext.py:run_ninja"
ERRORS = [
    "/x/sampling.cuh:20:10: fatal error: curand.h: No such file or directory",
    '/x/a.cu(12): error: identifier "b" is undefined',
    "nvcc fatal   : Unsupported gpu architecture 'compute_100a'",
    "/usr/bin/ld: cannot find -lcuda",
]
SHELL_ERRORS = ["/bin/sh: 1: ccache: not found", "gcc: No such file or directory"]


def ninja_log(*output):
    message = [
        "RuntimeError: Ninja build failed. Ninja output:",
        "[1/4] nvcc -Werror=x -c a.cu",
        "FAILED: a.o",
        *output,
    ]
    link = "\nThe above exception was the direct cause of the following exception:\n\n"
    chain = traceback(NINJA, JIT) + link + traceback("\n".join([*message, "ninja: build stopped"]), JIT)
    return logged("EngineCore failed to start.\n" + chain) + WRAPPER


def evidence(log):
    return [item.text for item in analyze(log).cause().evidence]


@pytest.mark.parametrize("error", [*ERRORS, *SHELL_ERRORS])
def test_the_error_in_ninjas_output_comes_first(error):
    warnings = [f"/x/a.h:{line}:1: warning: unused" for line in range(60)]
    log = "sh: 1: nvidia-smi: not found\n" + ninja_log(*warnings, error, "collect2: error: ld returned 1")

    assert evidence(log) == [error, NINJA, "RuntimeError: Ninja build failed. Ninja output:"]


@pytest.mark.parametrize("error", ERRORS)
def test_so_does_one_that_went_to_stderr(error):
    assert evidence(f"{error}\n" + engine_failure(GCC, "/triton/runtime/build.py:_build"))[0] == error


@pytest.mark.parametrize("noise", SHELL_ERRORS)
def test_what_any_program_may_print_counts_only_in_the_builds_output(noise):
    failure = traceback(GCC, "/bin/vllm:<module>", "/triton/runtime/build.py:_build")

    assert evidence(f"{noise}\n{failure}{noise}\n")[0] == GCC


def test_another_exceptions_message_is_not_the_compilers():
    earlier = traceback("ValueError: bad prompt:\nmine: error: run this", "a.py:f")

    assert evidence(earlier + ninja_log(ERRORS[0]))[0] == ERRORS[0]
    assert evidence(earlier + engine_failure(GCC, "/triton/runtime/build.py:_build"))[0] == GCC


def test_an_error_long_before_is_not_the_compilers():
    log = f"{ERRORS[1]}\n" + info("routine") * 30 + engine_failure(GCC, "/triton/runtime/build.py:_build")

    assert evidence(log) == [GCC]


def test_a_subprocess_that_crashed_is_no_build():
    crash = "subprocess.CalledProcessError: Command '['python', '-m', 'registry']' died with <Signals.SIGILL: 4>."

    assert evidence(f"{ERRORS[3]}\n" + engine_failure(crash, "models/registry.py:_run_in_subprocess")) == [crash]


def warned(*lines):
    return "\n".join(["/lib/optional.py:6: UserWarning: It did not load:", *lines, "  warnings.warn(", ""])


@pytest.mark.parametrize(
    "said", [ERRORS[0], "ninja: build stopped", traceback("RuntimeError: Ninja build failed", JIT)]
)
def test_a_failure_that_a_library_only_warned_of_is_not_the_cause(said):
    assert analyze(warned(said)).cause() is None
    assert evidence(warned(said) + engine_failure("ImportError: cannot import name 'a'")) == [
        "ImportError: cannot import name 'a'"
    ]
    assert evidence(warned(said) + engine_failure(GCC, "/triton/runtime/build.py:_build")) == [GCC]


@pytest.mark.parametrize("header", ["/a.py:6: UserWarning: b", "/my lib/a.py:6: DeprecatedSince20: b"])
def test_what_follows_a_warning_is_no_part_of_it(header):
    log = f"/lib/a.py:1: UserWarning: odd\n  return f()\n{ERRORS[2]}\n{header}\n  warnings.warn(\n"

    assert evidence(log) == [ERRORS[2]]


def test_a_warning_about_the_hardware_still_explains_a_vague_failure():
    log = warned("RTX 5090 with CUDA capability sm_120 is not compatible with the current PyTorch installation.")

    assert analyze(log + engine_failure("RuntimeError: odd")).cause().id == "gpu-architecture-not-built"
