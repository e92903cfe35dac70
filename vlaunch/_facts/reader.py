"""The edge at which the facts are read, among them what a launch will meet here: the port, the disk, the libraries."""

import errno
import os
import shutil
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vlaunch._command import Command, Launch
from vlaunch._facts.certificate import certificate_fault
from vlaunch._facts.facts import BusyPort, Facts, Preloads, Surroundings
from vlaunch._facts.host import Hardware, Install, detect_hardware
from vlaunch._facts.host.assembler import may_be_newer
from vlaunch._facts.host.libraries import Elf, find_library, read_elf
from vlaunch._facts.host.reading import names_in, space_left
from vlaunch._facts.model import read_model
from vlaunch._facts.parser import missing_files

ADDRESS_FLAGS = ("--host", "--port", "--uds")
_TCMALLOC = ("libtcmalloc_minimal.so.4", "libtcmalloc.so.4", "libtcmalloc_minimal.so", "libtcmalloc.so")
# Wheels bundle libraries in such folders, and torch loads many of them before vLLM asks.
_BUNDLE_FOLDERS = ("*.libs", "*/lib*", "*/*/lib*")
_TOOLKIT_FOLDERS = (Path("/opt/rocm/lib"), Path("/usr/local/cuda/lib64"))


def read_facts(launch: Launch, install: Install | None, hardware: Hardware | None = None) -> Facts:
    """Blocks for a few seconds at most. `hardware` is this machine's, if it was read already, or another's."""
    hardware = hardware or detect_hardware(launch.environment)
    return Facts(
        hardware,
        install,
        read_model(launch),
        preloads=find_preloads(install, launch.environment, hardware.machine),
        assembler=shutil.which("ptxas", path=f"{launch.variable('CUDA_HOME') or '/usr/local/cuda'}/bin"),
        cpu_requested=launch.variable("VLLM_TARGET_DEVICE") == "cpu",
    )


def with_newest_model(facts: Facts, launch: Launch) -> Facts:
    """Asks the hub about a cached model, which is worth the wait only before a launch is refused or changed."""
    return replace(facts, model=read_model(launch, ask_hub=True))


def without_older_assembler(facts: Facts) -> Facts:
    """Reads up to 100 MB."""
    is_useless = facts.assembler and facts.install and not may_be_newer(Path(facts.assembler), facts.install)
    return replace(facts, assembler=None) if is_useless else facts


def with_surroundings(facts: Facts, launch: Launch) -> Facts:
    """For preflight, just before the launch: a profile can choose the port and the libraries."""
    with suppress(OSError, ValueError):  # A folder that cannot be searched proves nothing.
        return replace(facts, surroundings=read_surroundings(launch, facts))
    return facts


def read_surroundings(launch: Launch, facts: Facts) -> Surroundings:
    install, download = facts.install, facts.model.download
    if facts.hardware.is_described or (install and install.runs_elsewhere):
        return Surroundings()
    extensions = _extensions(install.package) if install and install.package else []
    address = address_of(launch.command, install)
    return Surroundings(
        missing_libraries=_missing_libraries(extensions, install, launch.environment) if install else (),
        foreign_machine=_foreign_machine(extensions, install) if install else None,
        busy_port=busy_port(*address) if address else None,
        disk_free=free_bytes(Path(download.folder)) if download else None,
        missing_files=missing_files(launch, install.package) if facts.parser and install and install.package else (),
        certificate_fault=certificate_fault(launch) if facts.is_identified else None,
    )


def find_preloads(install: Install | None, env: Mapping[str, str], machine: str, root: Path = Path("/")) -> Preloads:
    package, python = (install.package, install.python) if install else (None, None)
    folders = [package / "libs", package.with_name("vllm.libs")] if package else []
    # A wheel's copy can have a hash in its name.
    bundled = [name for folder in folders for name in names_in(folder) if name.startswith("libtcmalloc")]
    if python:
        # Where conda and the intel-openmp wheel put libraries: lib/, two above site-packages.
        folders += [python.parent.parent / "lib", *(package.parents[2:3] if package else ())]

    def first(*names: str) -> str | None:
        found = (find_library(name, env, machine, list(filter(_can_preload, folders)), root) for name in names)
        return next(filter(_can_preload, (os.path.abspath(path) for path in found if path)), None)

    usable = (name for name in bundled if ".so" in name and "debug" not in name)
    own = filter(os.path.lexists, (os.path.abspath(folder / "libstdc++.so.6") for folder in folders))
    return Preloads(first(*usable, *_TCMALLOC), first("libiomp5.so"), next(filter(_can_preload, own), None))


def _can_preload(path: Path | str) -> bool:
    """The loader splits LD_PRELOAD at spaces and colons, and knows no escape for them."""
    return not {" ", ":"} & set(str(path))


def address_of(command: Command, install: Install | None) -> tuple[str, int] | None:
    """Where vLLM's HTTP server will bind, if it has one and we can tell."""
    port = command.integer("--port") if command.has("--port") else 8000
    other = ("--headless", "--grpc", "--data-parallel-multi-port-external-lb")
    set_unseen = install and any(word in ADDRESS_FLAGS for word in install.program_words)
    if not port or set_unseen or command.get("--uds") or any(map(command.enabled, other)):
        return None
    return command.get("--host") or "0.0.0.0", port


def busy_port(host: str, port: int) -> BusyPort | None:
    """Binds as vLLM does, so that TIME_WAIT is no obstacle. It never listens, so it takes nobody's connections."""
    if not _is_in_use(host, port, socket.SO_REUSEADDR):
        return None
    return BusyPort(host, port, not _is_in_use(host, port, socket.SO_REUSEADDR, socket.SO_REUSEPORT))


def free_bytes(folder: Path) -> int | None:
    return space_left(next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path)))


def _is_in_use(host: str, port: int, *options: int) -> bool:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if host != "localhost":
            # Any other name would need a look-up, which can take long.
            socket.inet_pton(family, host)
        with socket.socket(family) as probe:
            for option in options:
                probe.setsockopt(socket.SOL_SOCKET, option, 1)
            probe.bind((host, port))
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    except (OverflowError, ValueError):
        pass
    return False


def _extensions(package: Path) -> list[Elf]:
    """A CPU build has one for each instruction set, and loads one of them."""
    return [elf for path in sorted(package.glob("_C*.so")) if (elf := read_elf(path))]


def _foreign_machine(extensions: list[Elf], install: Install) -> str | None:
    python = read_elf(install.python) if install.python and extensions else None
    return extensions[0].machine if python and all(elf.machine != python.machine for elf in extensions) else None


def _missing_libraries(extensions: list[Elf], install: Install, env: Mapping[str, str]) -> tuple[str, ...]:
    if not extensions:
        return ()
    machine = extensions[0].machine
    folders = [*(folder for elf in extensions for folder in elf.search_path), *_early_folders(install)]
    preloaded = [os.path.basename(path) for path in env.get("LD_PRELOAD", "").replace(":", " ").split()]
    missing = [
        name
        for name in extensions[0].needed
        if all(name in elf.needed for elf in extensions)
        and not any(loaded.startswith(name.partition(".so")[0]) for loaded in preloaded)
        and not find_library(name, env, machine, folders)
    ]
    # Where even the C library is not found, the loader has ways that we don't know. The driver's has its own rule.
    if not missing or not find_library("libc.so.6", env, machine):
        return ()
    bundles = [path for site in install.site_folders for pattern in _BUNDLE_FOLDERS for path in site.glob(pattern)]
    return tuple(name for name in missing if name != "libcuda.so.1" and not find_library(name, env, machine, bundles))


def _early_folders(install: Install) -> Iterator[Path]:
    """Where the interpreter and torch get libraries, which are then already loaded."""
    for site in dict.fromkeys([*install.site_folders, *([install.package.parent] if install.package else [])]):
        yield site / "torch/lib"
        if torch := read_elf(site / "torch/lib/libtorch_global_deps.so"):
            yield from torch.search_path
    if install.python:
        real = install.python.resolve()
        yield from (install.python.parent.parent / "lib", real.parent.parent / "lib")
        yield from python.search_path if (python := read_elf(real)) else ()
    yield from _TOOLKIT_FOLDERS
