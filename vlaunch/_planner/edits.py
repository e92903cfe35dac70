"""Edits as values, so that a launch can be rebuilt without any one of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from vlaunch._command import Launch, changes_between
from vlaunch._types.change import Change

UNSEEN = "(as given)"
"""Stands for a value in a command that we cannot see."""


@dataclass(frozen=True)
class Edit:
    """Gives a flag, one key of a JSON flag or a variable a value. None removes it; a bool sets a switch."""

    name: str
    value: object
    key: str | None = None

    @classmethod
    def at(cls, path: str, value: object) -> "Edit":
        name, _, key = path.partition(".")
        return cls(name, value, key or None)

    @property
    def path(self) -> str:
        return f"{self.name}.{self.key}" if self.key else self.name

    def changes(self, launch: Launch) -> bool:
        after = self.applied_to(launch)
        return after is not launch and bool(changes_between(launch, after))

    def applied_to(self, launch: Launch) -> Launch:
        command = launch.command
        if self.value is None and not launch.has(self.name):
            return launch
        if not self.name.startswith("-"):
            return launch.with_variable(self.name, None if self.value is None else str(self.value))
        if self.value is None:
            rest = command.remove_key(self.name, self.key) if self.key else command.remove(self.name)
            return launch.with_command(rest)
        if self.key:
            return launch.with_command(command.set_key(self.name, self.key, self.value))
        if isinstance(self.value, bool):
            return launch.with_command(command.switch(self.name, self.value))
        values = self.value if isinstance(self.value, tuple) else (self.value,)
        return launch.with_command(command.set(self.name, *map(str, values)))


@dataclass(frozen=True)
class Option:
    """One way to apply a fallback."""

    edits: tuple[Edit, ...]
    cost: str = ""
    unseen: tuple[Change, ...] = ()
    """What else must change in a part of the command that we cannot see."""


def setting(name: str, value: object, cost: str = "", key: str | None = None) -> Option:
    return Option((Edit(name, value, key),), cost)


def removals(names: Iterable[str]) -> tuple[Edit, ...]:
    return tuple(Edit(name, None) for name in names)


def unseen_removal(name: str, cost: str = "") -> Option:
    return Option((), cost, (Change(name, UNSEEN, None),))


def edited(launch: Launch, edits: Iterable[Edit]) -> Launch:
    for edit in edits:
        launch = edit.applied_to(launch)
    return launch
