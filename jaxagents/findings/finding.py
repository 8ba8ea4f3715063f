"""What a rule has found. `docs/not-learning.md` has an entry for each kind."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from jaxagents.log import logger

Level: TypeAlias = Literal["warning", "note"]
Subject: TypeAlias = tuple[str, str, str | None, str | None]  # The behavior, the kind, the sensor and the setting.


@dataclass(frozen=True)
class Finding:
    """A likely mistake in a scene or in its settings.

    Attributes:
        kind: A name that stays the same in later releases, such as `no-reward`.
        level: `warning` if the evidence is strong, and `note` if a healthy scene could look the same.
        behavior: The Behavior Name.
        message: The evidence and the remedy, in sentences.
        sensor: The name of the sensor that it concerns, if there is one.
        indices: The values of that sensor that it concerns, counting from 0.
        setting: The key of the setting that it concerns, if there is one.
        evidence: The numbers of the message, by name.
        step: The behavior's step when this was first found.
    """

    kind: str
    level: Level
    behavior: str
    message: str
    sensor: str | None = None
    indices: list[int] = field(default_factory=list)
    setting: str | None = None
    evidence: dict[str, float] = field(default_factory=dict)
    step: int = 0

    def __str__(self) -> str:
        return f"{self.behavior} ({self.kind}): {self.message}"

    @property
    def subject(self) -> Subject:
        """Two findings with the same subject are one, seen at different times."""
        return self.behavior, self.kind, self.sensor, self.setting

    def announce(self) -> None:
        if self.level == "warning":
            logger.warning(self)
        else:
            logger.info(f"Note on {self}")


def warning_if(certain: bool) -> Level:
    return "warning" if certain else "note"


def warnings_among(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.level == "warning"]
