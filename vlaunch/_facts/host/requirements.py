"""Which of the packages in a failure have a version that vLLM, or another of them, declares that it cannot use."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from vlaunch._facts.host.distribution import own_records
from vlaunch._facts.host.facts import Install


class Unmet(NamedTuple):
    needed_by: str | None
    """A package with its version; None for vLLM."""
    requirement: str
    installed: str


def unmet_requirements(install: Install, modules: Collection[str]) -> list[Unmet]:
    """vLLM's, or failing those the modules' own. Working images often break a pin, so other packages don't count."""
    path = list(map(str, install.site_folders))
    python = (install.python_release or "").removesuffix("t")
    environment = {"extra": "", **({"python_version": python} if python else {})}

    def installed(name: str) -> Distribution | None:
        return next(iter(distributions(name=name, path=path)), None)

    def unmet(package: Distribution, needed_by: str | None) -> Iterator[Unmet]:
        for line in package.requires or ():
            with suppress(ValueError):  # A requirement or a version that cannot be parsed proves nothing.
                wanted = Requirement(line)
                applies = wanted.specifier and (not wanted.marker or wanted.marker.evaluate(environment))
                found = installed(wanted.name) if applies else None
                if found and not _suits(found.version, wanted) and _provides(found, modules):
                    yield Unmet(needed_by, f"{wanted.name}{wanted.specifier}", found.version)

    own = (item for record in own_records(install.site_folders) for item in unmet(Distribution.at(record), None))
    others = filter(None, map(installed, modules))
    theirs = (item for package in others for item in unmet(package, f"{package.name} {package.version}"))
    return list(dict.fromkeys(own)) or list(theirs)


def _suits(version: str, wanted: Requirement) -> bool:
    """Vendors and conda have their own builds of the pinned release: 2.9.0a0+abc or 2.9.0 for 2.9.0+cpu."""
    releases = SpecifierSet(",".join(str(item).partition("+")[0] for item in wanted.specifier), prereleases=True)
    return version in releases or Version(version).base_version in releases


def _provides(package: Distribution, modules: Collection[str]) -> bool:
    return any(file.parts[0].removesuffix(".py") in modules for file in package.files or ())
