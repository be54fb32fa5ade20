"""How the demo's figures move. Lengths are in frame heights, and angles in radians from hanging down."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from datamodules.cache import Array

RATE = 16
TIMES = np.arange(2 * RATE) / RATE
ASPECT = 16 / 9
# In body heights.
TORSO, NECK, UPPER_ARM, FOREARM, THIGH, SHIN, HALF_DEPTH = 0.32, 0.11, 0.17, 0.16, 0.25, 0.24, 0.025
FACE = np.array([[0.05, 0.0], [0.03, -0.02], [0.04, -0.02], [-0.02, -0.01], [-0.01, -0.01]])


@dataclass
class Figure:
    """Every array has a row for each frame; limbs have a column for each side."""

    height: float
    ground: float
    facing: int
    x: Array
    lean: Array
    shoulders: Array
    elbows: Array
    hips: Array

    @classmethod
    def standing(cls, x: float, facing: int, height: float, ground: float) -> Figure:
        limbs = (np.zeros((len(TIMES), 2)) + angle for angle in ([0.1, -0.1], 0.2, [0.1, -0.1]))
        return cls(height, ground, facing, np.full(len(TIMES), x), np.zeros(len(TIMES)), *limbs)

    def walk(self, forward: Array) -> None:
        """Go `forward` frame heights by each frame, with limbs swinging to match."""
        self.x += self.facing * forward
        swing = np.sin(forward / self.height * 7)[:, None] * [1, -1]
        self.hips += 0.35 * swing
        self.shoulders -= 0.3 * swing

    def reach(self, side: int, amount: Array, angle: float, bend: float = 0.0) -> None:
        """Bring an arm `amount` of the way to the given shoulder and elbow angles."""
        self.shoulders[:, side] += amount * (angle - self.shoulders[:, side])
        self.elbows[:, side] += amount * (bend - self.elbows[:, side])

    def jolt(self, amount: Array) -> None:
        """Throw the body forward by `amount` of its height; backward if negative."""
        self.x += self.facing * self.height * amount
        self.lean += 1.5 * amount

    def keypoints(self) -> Array:
        """[T, 17, 2], in COCO order."""

        def along(angle: Array, length: float) -> Array:
            return np.stack([self.facing * np.sin(angle), np.cos(angle)], -1) * length * self.height

        sides = np.array([[HALF_DEPTH, 0], [-HALF_DEPTH, 0]]) * self.height
        pelvis = np.stack([self.x, np.full_like(self.x, self.ground - (THIGH + SHIN) * self.height)], -1)
        chest = pelvis - along(-self.lean, TORSO)
        face = (chest - along(-self.lean, NECK))[:, None] + FACE * [self.facing, 1] * self.height
        shoulders, hips = chest[:, None] + sides, pelvis[:, None] + sides
        elbows = shoulders + along(self.shoulders, UPPER_ARM)
        wrists = elbows + along(self.shoulders + self.elbows, FOREARM)
        knees = hips + along(self.hips, THIGH)
        ankles = knees + along(self.hips - 0.15, SHIN)
        return np.concatenate([face, shoulders, elbows, wrists, hips, knees, ankles], 1)


def ramp(start: float, seconds: float) -> Array:
    """From 0 to 1, smoothly."""
    part = ((TIMES - start) / seconds).clip(0, 1)
    return part * part * (3 - 2 * part)


def pulse(peak: float, seconds: float) -> Array:
    return np.exp(-(((TIMES - peak) / seconds) ** 2))


def meet(a: Figure, b: Figure, seconds: float) -> None:
    """Walk up to arm's length."""
    gap = abs(a.x[0] - b.x[0]) - 0.3 * (a.height + b.height)
    for figure in (a, b):
        figure.walk(gap / 2 * ramp(0, seconds))


def walk(a: Figure, b: Figure, rng: np.random.Generator) -> None:
    for figure in (a, b):
        figure.walk(rng.uniform(0.15, 0.35) * figure.height * TIMES)


def greet(a: Figure, b: Figure, rng: np.random.Generator) -> None:
    arrival, waving = rng.uniform(0.7, 1.1), rng.random() < 0.4
    meet(a, b, arrival)
    shake = np.sin(2 * np.pi * rng.uniform(1.5, 2.5) * TIMES)
    for figure in (a, b):
        raised = ramp(arrival - 0.3, 0.5)
        figure.reach(0, raised, *((1.4, 1.4) if waving else (0.8, 0.7)))
        figure.elbows[:, 0] += raised * shake * (0.3 if waving else 0.12)


def push(a: Figure, b: Figure, rng: np.random.Generator) -> None:
    first = rng.uniform(0.55, 0.75)
    meet(a, b, first - 0.1)
    for moment in (first, first + rng.uniform(0.75, 0.9)):
        for side in (0, 1):
            a.reach(side, pulse(moment, 0.16), 1.55)
            b.reach(side, pulse(moment + 0.25, 0.2), rng.uniform(0.8, 2.2), 0.5)
        a.jolt(0.15 * pulse(moment, 0.14))
        b.jolt(-0.2 * pulse(moment + 0.18, 0.16))
        thrown = rng.uniform(0.25, 0.35) * b.height
        b.walk(-thrown * ramp(moment, 0.3))
        a.walk(thrown * ramp(moment + 0.25, 0.45))


def fight(a: Figure, b: Figure, rng: np.random.Generator) -> None:
    moment = rng.uniform(0.45, 0.6)
    meet(a, b, moment)
    for figure in (a, b):
        for side in (0, 1):
            figure.reach(side, ramp(0.1, 0.3), 0.6, 1.9)
    while moment < TIMES[-1]:
        attacker, target = (a, b) if rng.random() < 0.5 else (b, a)
        blow, side = pulse(moment, 0.1), int(rng.integers(2))
        if rng.random() < 0.3:
            attacker.hips[:, side] += 1.3 * blow
        else:
            attacker.reach(side, blow, 1.65)
        attacker.jolt(rng.uniform(0.12, 0.2) * blow)
        target.jolt(-rng.uniform(0.12, 0.22) * pulse(moment + 0.1, 0.12))
        moment += rng.uniform(0.28, 0.42)


ACTIONS: dict[str, Callable[[Figure, Figure, np.random.Generator], None]] = {
    action.__name__: action for action in (walk, greet, push, fight)
}
VIOLENT_ACTIONS = ("push", "fight")


def play(scene: int, action: str) -> list[Figure]:
    """Two figures who do `action`, and in some scenes a passer-by."""
    rng = np.random.default_rng([scene, 0])
    height, ground, middle = rng.uniform(0.4, 0.55), rng.uniform(0.8, 0.95), rng.uniform(0.4, 0.6) * ASPECT
    apart, first = rng.uniform(0.42, 0.52) * height, int(rng.choice([-1, 1]))
    figures = [
        Figure.standing(middle - facing * apart, facing, height * rng.uniform(0.92, 1.08), ground)
        for facing in (first, -first)
    ]
    if rng.random() < 0.4:
        passer = Figure.standing(rng.uniform(0.3, 0.7) * ASPECT, first, 0.5 * height, ground - 0.4)
        passer.walk(rng.uniform(0.05, 0.12) * TIMES)
        figures.append(passer)
    ACTIONS[action](figures[0], figures[1], rng)
    return figures
