"""The LightningDataModule that every model shares."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Annotated, Any, ClassVar, Protocol, cast

from lightning.pytorch import LightningDataModule, Trainer
from pydantic import Field, validate_call
from torch.utils.data import DataLoader, WeightedRandomSampler

from datamodules.batches import Item, Windows, collate
from datamodules.errors import UsageError, ZooError, listing
from datamodules.features import Frozen, cache_features, cache_takes
from datamodules.finder import Finder
from datamodules.parallel import workers
from datamodules.people import weights
from datamodules.prepare import Entries, Prepared, prepare
from datamodules.preprocessing import Preprocessing, Sample
from datamodules.sources.catalogue import list_clips
from datamodules.sources.clip import SPLITS, Clip, Fault, Split
from datamodules.sources.demo import DEMO
from datamodules.sources.seen import Seen
from datamodules.sources.splits import (
    DEFAULT_FOLDS,
    RANDOM_NOTICE,
    SCENE_LEAK_NOTICE,
    UNGROUPED_NOTICE,
    Kind,
    Splits,
    Splitter,
    get_grouping,
    leaked,
    left_out,
    split_hash,
)
from datamodules.sources.survey import Survey, report_faults, survey
from datamodules.training_window import match_training_window

log = logging.getLogger(__name__)


class Consumer(Protocol):
    """All that the data module knows of a model."""

    preprocessing: Preprocessing
    training_window_seconds: float | None
    trains_on_every_window: ClassVar[bool]

    def frozen(self) -> Frozen | None: ...


class VideoDataModule(LightningDataModule):
    """Labelled clips, split without leaks, served from the cache as the views that the model names.

    Args:
        source: A data set's folder, a CSV manifest, `surveillance-fight`, a list of those, or `demo`.
        detector: An official YOLO11 name, or a weights file.
        pose: The same, to give keypoints when the detector has none and the model needs them.
        batch_size: Windows in a batch.
        split: `leak-free` keeps sources and copies together, and honours a set's own split. `random` does
            neither.
        infer_groups: Group clips by scene where their source declares no groups.
        dataset: The public dataset that the sources are, such as `hockey-fight`, or `none`. For one source,
            `SOURCE=NAME`. By default it is recognized.
        val_share: About this share of the clips validates, unless the source has validation clips.
        test_share: About this share of the clips tests, unless the source has test clips.
        split_seed: Chooses the split. It is apart from the training seed, so that runs can be compared.
        fold: Test on this fold, from 1, instead of on `test_share`. `crossval` sets it.
        folds: How many folds to make, for a source that has none.
        augment: Mirror half of the training clips.
        takes: For Motion, also train on this many altered copies of each clip, as from other cameras.
        draws: An epoch is this many windows, drawn so that each source, and each class in it, has an equal share.
            By default it is every clip once.
        shares: With `draws`, the sources whose share is not 1, by their folder's or manifest's name.
        skip_unreadable: Leave out, and list, clips that are unreadable or damaged, instead of stopping.
        num_workers: Loader processes. By default none on a CPU, whose cores are busy training.
    """

    @validate_call
    def __init__(
        self,
        source: str | list[str] = DEMO,
        detector: str = weights.DEFAULT,
        pose: str = weights.DEFAULT,
        batch_size: Annotated[int, Field(ge=1)] = 16,
        split: Kind = "leak-free",
        val_share: Annotated[float, Field(ge=0.02, le=0.4)] = 0.2,
        test_share: Annotated[float, Field(ge=0.02, le=0.5)] = 0.2,
        split_seed: Annotated[int, Field(ge=0, lt=2**32)] = 42,
        fold: Annotated[int, Field(ge=1)] | None = None,
        folds: Annotated[int, Field(ge=2, le=100)] = DEFAULT_FOLDS,
        augment: bool = True,
        takes: Annotated[int, Field(ge=0, le=256)] = 0,
        draws: Annotated[int, Field(ge=2, le=10**7)] | None = None,
        shares: dict[str, Annotated[float, Field(gt=0, le=1000)]] | None = None,
        skip_unreadable: bool = False,
        num_workers: Annotated[int, Field(ge=0)] | None = None,
        infer_groups: bool = True,
        dataset: str | None = None,
    ) -> None:
        super().__init__()
        self.sources = list(dict.fromkeys([source] if isinstance(source, str) else source))
        self.is_demo = self.sources == [DEMO]
        self.detector, self.pose = detector, pose
        self.batch_size = batch_size
        self.splitter = Splitter(split, val_share, test_share, split_seed, folds, fold)
        self.augment, self.takes = augment, takes
        self.draws, self.shares = draws, shares or {}
        if shares and not draws:
            raise UsageError("--data.shares needs --data.draws, the number of windows to draw in an epoch.")
        self.skip_unreadable = skip_unreadable
        self.num_workers = num_workers
        self.infer_groups, self.dataset = infer_groups, dataset

        self.clips: list[Clip] = []
        self.splits: Splits = {}
        self.left_out: list[Fault] = []
        self.survey: Survey | None = None  # may be taken from another data module with the same sources
        self.seen = Seen()  # by a model that is to be fine-tuned
        self.doubt: str | None = None  # why it may have seen more of these clips
        self.pinned: dict[str, str | None] = {}
        self._prepared: dict[str, Prepared] = {}
        self._device = "cpu"
        self._takes: dict[Clip, Path] = {}
        self._long_clips: dict[str, Prepared] = {}  # cut again, as inference cuts them
        self._long_clips_prepared_for: Preprocessing | None = None
        self._prepared_for: Preprocessing | None = None
        self._frozen: Frozen | None = None  # once its features are known to be cached for this stage

    def read_sources(self) -> None:
        """List the clips, and find their groups."""
        self.survey = self.survey or self._survey_sources(self.infer_groups)
        if not self.is_demo:  # its clips of one scene begin alike by design
            self.survey.warn()
        self.clips, self.left_out = self.survey.clips, []
        self._leave_out(self.survey.faults)
        if unknown := self.shares.keys() - (names := {clip.source for clip in self.clips}):
            raise UsageError(f"--data.shares names {min(unknown)}, and the sources are {', '.join(sorted(names))}.")
        if self.seen != Seen():
            seen, self.doubt = self.seen.among(self.clips)
            self.splitter = replace(self.splitter, seen=seen, seen_scenes=self.seen.find_same_scene(self.clips))

    def prepare(self, preprocessing: Preprocessing, device: str = "cpu", split: bool = True) -> None:
        """List the clips, fill the cache with their views, and split them. Done once for given views."""
        if preprocessing == self._prepared_for:
            return
        if self.takes and not preprocessing.looks:
            raise UsageError("--data.takes is for models that read frame differences, as zoo/motion.yaml does.")
        finder = Finder(preprocessing, self.detector, self.pose, device)
        self.pinned, self._device = finder.pinned, device
        self.read_sources()
        if split:
            self._split()  # now, so that data that can't be split is refused before the slow part
        self._prepared, unreadable = prepare(self.clips, preprocessing, finder)
        self._leave_out(unreadable)
        if split:
            if unreadable:
                self._split()
            if leaks := left_out(self.clips, self.splits, self.splitter.seen | self.splitter.seen_scenes):
                log.warning("Left out, because they would leak:%s", listing(leaks))
            self.left_out += leaks
            self._prepared_for = preprocessing
            sizes = ", ".join(f"{len(self.splits[name])} {name}" for name in SPLITS)
            log.info("Split (%s): %s clips.", self.splitter.name(self.clips), sizes)
            if notice := self.leak_notice:
                log.warning(notice)

    @property
    def leak_notice(self) -> str | None:
        """Why the test clips are not independent of the training clips, if they are not."""
        if self.splitter.kind == "random":
            return RANDOM_NOTICE
        if leaked(self.splits, self.splitter.seen_scenes):
            return SCENE_LEAK_NOTICE
        return UNGROUPED_NOTICE if get_grouping(self.clips) == "none" else None

    def cache_features(self, model: Consumer, clips: Sequence[Clip], training: Sequence[Clip]) -> Frozen | None:
        """Fill the cache with the output of the model's frozen part, if it has one."""
        if frozen := model.frozen():
            groups = clips, training if self.augment else []
            plain, mirrored = ([window for clip in group for window in self._windows(clip)] for group in groups)
            cache_features(frozen, model.preprocessing.views[frozen.view], plain, mirrored)
            if self.takes and training:
                self._takes = cache_takes(frozen, model.preprocessing, training, self.takes)
        return frozen

    def setup(self, stage: str) -> None:
        self.prepare(self._model.preprocessing, str(self._trainer.strategy.root_device))
        self._frozen = None

    def train_dataloader(self) -> DataLoader[Sample]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Sample]:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Sample]:
        return self._loader("test")

    def state_dict(self) -> dict[str, Any]:
        """Saved in checkpoints, so that no later command takes a training clip for a test clip."""
        clips = {name: sorted(clip.content for clip in self.splits[name]) for name in SPLITS}
        return {"clips": clips, "split_hash": split_hash(self.splits), **self.pinned}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the checkpoint's split if it was made from these clips without inferred groups."""
        stored_hash, preprocessing = state_dict.get("split_hash"), self._prepared_for
        if not (self.infer_groups and preprocessing) or stored_hash == split_hash(self.splits):
            return
        legacy_survey = self._survey_sources(infer_groups=False)
        clips = [clip for clip in legacy_survey.clips if clip.content in self._prepared]
        splitter = replace(self.splitter, seen=self.seen.among(clips)[0], seen_scenes=frozenset())
        try:
            legacy_hash = split_hash(splitter(clips))
        except ZooError:
            return
        if legacy_hash == stored_hash:
            log.warning("The checkpoint's split was made without inferred groups. Using that split.")
            self.infer_groups, self.survey, self._prepared_for = False, legacy_survey, None
            self.prepare(preprocessing, self._device)

    def _survey_sources(self, infer_groups: bool) -> Survey:
        return survey(list_clips(self.sources, self.dataset, legacy_groups=not infer_groups), infer_groups)

    def _loader(self, split: Split) -> DataLoader[Sample]:
        """Validation and test see every window, and training does as the model asks."""
        training, clips = split == "train", list(self.splits[split])
        augment = training and self.augment
        self._match_inference_windows()
        if self._trainer.state.fn == "fit":  # every split at once, so that the room needed is known at the start
            used = [clip for part in self.splits.values() for clip in part]
            frozen = self._frozen = self._frozen or self.cache_features(self._model, used, self.splits["train"])
        else:
            frozen = self.cache_features(self._model, clips, [])
        items, as_one = [], training and not self._model.trains_on_every_window
        for number, clip in enumerate(clips):
            windows = [frozen.substitute(window) if frozen else window for window in self._windows(clip)]
            takes = self._takes.get(clip) if training else None
            parts = zip([windows] if as_one else zip(windows), self._get_prepared(clip).time_ranges, strict=False)
            items += [Item(number, clip.label, part, takes, time_range) for part, time_range in parts]
        sampler = self._sampler([clips[item.clip] for item in items], self.draws) if training and self.draws else None
        on_cuda = self._trainer.strategy.root_device.type == "cuda"
        processes = min(workers(), 4) * on_cuda if self.num_workers is None else self.num_workers
        return DataLoader(
            Windows(items, self._model.preprocessing.views, augment),
            self.batch_size,
            shuffle=training and not sampler,
            sampler=sampler,
            num_workers=processes,
            persistent_workers=processes > 0,
            # Python's default imports PyTorch anew in each, and runs an unguarded script again.
            multiprocessing_context="fork" if processes and sys.platform == "linux" else None,
            collate_fn=collate,
            pin_memory=on_cuda,
        )

    def _sampler(self, clips: Sequence[Clip], draws: int) -> WeightedRandomSampler:
        """The classes weigh the same in all, even where a source has only one of them."""
        counts = Counter((clip.source, clip.label) for clip in clips)
        shares = {(source, label): self.shares.get(source, 1) for source, label in counts}
        totals = [sum(share for (_, of), share in shares.items() if of == label) for label in (0, 1)]
        weights = [shares[c.source, c.label] / counts[c.source, c.label] / totals[c.label] for c in clips]
        return WeightedRandomSampler(weights, draws)

    def _windows(self, clip: Clip) -> list[Entries]:
        return self._get_prepared(clip).windows

    def _get_prepared(self, clip: Clip) -> Prepared:
        return self._long_clips.get(clip.content) or self._prepared[clip.content]

    def _match_inference_windows(self) -> None:
        """Give the model its median training window, and cut clips of several windows as its `predict` will."""
        model = self._model
        if self._trainer.state.fn == "fit":
            durations = (self._prepared[clip.content].window_seconds for clip in self.splits["train"])
            model.training_window_seconds = round(median_low(durations), 3)
        matched = match_training_window(model.preprocessing, model.training_window_seconds)
        if matched != self._long_clips_prepared_for:
            long_clips = [clip for clip in self.clips if len(self._prepared[clip.content].windows) > 1]
            self._long_clips, self._long_clips_prepared_for = {}, matched
            if long_clips and matched != model.preprocessing:
                finder = Finder(matched, self.detector, self.pose, str(self._trainer.strategy.root_device))
                self._long_clips, faults = prepare(long_clips, matched, finder)
                report_faults(faults, False)

    def _split(self) -> None:
        self.splits = self.splitter(self.clips)

    def _leave_out(self, faults: list[Fault]) -> None:
        report_faults(faults, self.skip_unreadable)
        self.left_out += faults
        gone = {fault.clip for fault in faults}
        self.clips = [clip for clip in self.clips if clip not in gone]

    @property
    def _trainer(self) -> Trainer:
        if self.trainer is None:
            raise RuntimeError("VideoDataModule takes its views from the model: pass both to a Trainer.")
        return self.trainer

    @property
    def _model(self) -> Consumer:
        return cast(Consumer, self._trainer.lightning_module)
