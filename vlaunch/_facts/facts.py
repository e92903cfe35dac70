"""Everything that a decision may know about where a launch runs. The defaults stand for nothing known."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.version import Version

from vlaunch._facts.certificate import CertificateFault
from vlaunch._facts.host.detect import platform_of
from vlaunch._facts.host.facts import Device, Hardware, Install, is_integrated
from vlaunch._facts.model.facts import ModelFacts
from vlaunch._facts.parser import Parser
from vlaunch._types.platform import Platform
from vlaunch._types.release import Release


class BusyPort(NamedTuple):
    host: str
    number: int
    shareable: bool = False
    """Its listener has set SO_REUSEPORT."""


class Surroundings(NamedTuple):
    """What on this machine stands in one launch's way."""

    missing_libraries: tuple[str, ...] = ()
    foreign_machine: str | None = None
    """What vLLM's extension was compiled for, when its interpreter was compiled for something else."""
    busy_port: BusyPort | None = None
    disk_free: int | None = None
    missing_files: tuple[str, ...] = ()
    """The flags that name them."""
    certificate_fault: CertificateFault | None = None
    files_have_served: bool = False
    """Then a fault in one may be a rotation that is halfway, and over by the time that vLLM reads it."""


class Preloads(NamedTuple):
    """The paths of the libraries that can be worth preloading."""

    tcmalloc: str | None = None
    intel_openmp: str | None = None
    cxx: str | None = None
    """The C++ library of vLLM's own environment, as conda installs it."""


class Assumed(NamedTuple):
    """What a named profile or a log says. It counts only where files and devices say nothing."""

    platform: Platform | None = None
    arch: str | None = None
    version: Version | None = None


@dataclass(frozen=True)
class Facts:
    hardware: Hardware = field(default_factory=Hardware)
    install: Install | None = None
    model: ModelFacts = field(default_factory=ModelFacts)
    surroundings: Surroundings = field(default_factory=Surroundings)
    preloads: Preloads = field(default_factory=Preloads)
    assumed: Assumed = field(default_factory=Assumed)
    parser: Parser | None = None
    assembler: str | None = None
    """The ptxas of this machine's CUDA toolkit."""
    cpu_requested: bool = False
    """VLLM_TARGET_DEVICE asks for the CPU, which some versions obey whatever their build."""

    def assuming(
        self, platform: Platform | None = None, arch: str | None = None, version: Version | None = None
    ) -> "Facts":
        """Fills gaps only, so the more trusted source goes first."""
        old = self.assumed
        same_platform = None in (old.platform, platform) or old.platform == platform
        new = Assumed(old.platform or platform, old.arch or (arch if same_platform else None), old.version or version)
        return replace(self, assumed=new)

    def on(self, platform: Platform) -> "Facts":
        """As if vLLM were built for `platform`."""
        return replace(self, install=replace(self.install or Install(()), build=platform))

    @property
    def build(self) -> Platform | None:
        return self.install.build if self.install else None

    @property
    def is_identified(self) -> bool:
        """The program is vLLM itself, and not a wrapper or something else."""
        return bool(self.install and self.install.package)

    @property
    def release(self) -> Release:
        return Release((self.install.version if self.install else None) or self.assumed.version)

    @property
    def platform(self) -> Platform:
        """The best guess. With nothing to go by, it is the platform that rules out the fewest fallbacks."""
        found = self.hardware.devices[0].platform if self.hardware.devices else None
        return self.build or found or self.assumed.platform or "cuda"

    @property
    def proven_platform(self) -> Platform | None:
        """None where a plugin, the build or a variable can choose hardware that we know nothing about."""
        install = self.install
        if install and (install.plugins or re.search("tpu|xpu|hpu|gaudi|neuron|empty", install.version_text or "")):
            return None
        platform = platform_of(self.hardware, install)
        return None if self.cpu_requested and platform != "cpu" else platform

    @property
    def devices(self) -> tuple[Device, ...]:
        """The GPUs that vLLM can use."""
        return self.hardware.devices_of(self.platform)

    @property
    def arch(self) -> str | None:
        if self.devices:
            return self.devices[0].arch
        return self.assumed.arch if self.assumed.platform in (None, self.platform) else None

    @property
    def device_memory(self) -> int | None:
        """Bytes of the smallest device."""
        return min((device.memory_total for device in self.devices if device.memory_total), default=None)

    @property
    def unified_memory(self) -> bool:
        """What the GPU takes, the host loses."""
        listed = any(device.unified_memory for device in self.devices)
        return listed or is_integrated(self.arch) or self.hardware.gpus(self.platform).integrated
