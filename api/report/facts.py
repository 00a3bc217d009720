"""Everything that a report says, as plain values."""

from __future__ import annotations

from dataclasses import dataclass, field

from slicewise.report.lines import Profile
from slicewise.report.memory import MemoryMap
from slicewise.report.reasons import Reasons
from slicewise.report.steps import COPY, SMALL_COPY, Step

NOTICEABLE = 1.05  # A smaller ratio of times is called no difference.


@dataclass
class ModeTime:
    seconds: float
    ratio: float  # Over the seconds of the mode that the program was compiled in.
    ratio_low: float  # The quartiles of that ratio, round by round.
    ratio_high: float

    @property
    def is_faster(self) -> bool:
        return max(self.ratio, self.ratio_high) < 1 / NOTICEABLE

    @property
    def is_slower(self) -> bool:
        return min(self.ratio, self.ratio_low) > NOTICEABLE


@dataclass
class Times:
    modes: dict[str, ModeTime]
    samples: int
    arguments: str  # "given" or "seeded"


@dataclass
class Advice:
    title: str
    detail: str
    step: int | None = None
    source: str = ""


@dataclass
class Facts:
    name: str
    alias: str
    checked: bool
    cpu: str
    instructions: int
    times: Times | None
    profile: Profile
    steps: list[Step]
    memory: MemoryMap
    reasons: Reasons
    compile_seconds: dict[str, float]  # Of each stage. Empty without timing.
    advice: list[Advice] = field(default_factory=list)

    @property
    def kernels(self) -> list[Step]:
        return [step for step in self.steps if step.kind not in (COPY, SMALL_COPY)]

    @property
    def copies(self) -> list[Step]:
        return [step for step in self.steps if step.kind == COPY]

    @property
    def by_share(self) -> list[Step]:
        return sorted(self.steps, key=lambda step: -(step.share or 0))
