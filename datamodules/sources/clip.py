"""A labelled clip, and the words that people use for its label and its split."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from datamodules.video import VideoReader
from datamodules.video.time_range import FULL_RANGE, TimeRange

Split = Literal["train", "val", "test"]
Held = Literal["val", "test"]
Grouping = Literal["declared", "inferred", "none"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
LABELS = ("non-violent", "violent")

VIOLENT_WORDS = ("fight", "fights", "fighting", "violence", "violent", "push")
CALM_WORDS = ("normal", "calm")
NEGATIONS = ("no", "non", "not")
LABEL_OF_WORD = {
    **dict.fromkeys(VIOLENT_WORDS, 1),
    **dict.fromkeys(CALM_WORDS, 0),
    **{f"{negation}{word}": 0 for negation in NEGATIONS for word in VIOLENT_WORDS},
}
SPLIT_WORD = re.compile(r"(train|val|test)(?:ing|id|idation)?(?:set|data|split|videos|clips)?")


@dataclass(frozen=True)
class Clip:
    path: Path
    label: int  # 1 is violent
    group: str  # clips of one group are never on both sides of a split
    split: Split | None = None  # where its source says that it belongs
    content: str = ""  # the hash of its bytes and span, once known
    source: str = ""  # the name of its data set
    fold: str | None = None  # as its source names it
    span: TimeRange = FULL_RANGE
    listed_under: frozenset[str] = frozenset()  # its own groups, before any were joined
    grouping: Grouping = "declared"  # "none" if its source does not say which clips share a camera
    base_group: str = ""  # its group before scenes were inferred, if they were
    dataset: str | None = None  # the key in `public.SETS` of the dataset that its source is

    @property
    def strict_group(self) -> str:
        """Its declared group and its copies: the part of `group` that no leak-free split may divide."""
        return self.base_group or self.group

    def __str__(self) -> str:
        return str(self.path) if self.span == FULL_RANGE else f"{self.path} {self.span}"

    def video(self) -> VideoReader:
        return VideoReader(self.path, time_range=self.span)


@dataclass(frozen=True)
class Fault:
    """A clip that is not used, and why."""

    clip: Clip
    cause: str

    def __str__(self) -> str:
        return f"{self.clip}: {self.cause}"


def label_of(word: str) -> int | None:
    """1 for `Fight`, 0 for `non_violent`, None for a word that would need a guess."""
    return LABEL_OF_WORD.get(re.sub(r"[\W_]", "", word.lower()))


def split_of(word: str) -> Split | None:
    """`train` for `Training` or `train_set`."""
    found = SPLIT_WORD.fullmatch(re.sub(r"[\W_]", "", word.lower()))
    return next(split for split in SPLITS if split == found[1]) if found else None
