"""The LightningCLI behind `fit`, `validate`, `test`, `prepare`, `crossval` and `ablate`."""

import logging
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import chain, takewhile
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger
from pydantic_core import to_jsonable_python

from datamodules.errors import UsageError
from datamodules.files import typed_path
from datamodules.module import VideoDataModule
from datamodules.ranks import layout
from datamodules.sources.catalogue import resolve
from datamodules.sources.demo import DEMO, NOTICE
from datamodules.sources.seen import Seen
from zoo.evaluation.run_folder import CONFIG, INHERITED, RunFolder
from zoo.io.output_directory import make_default_output_path
from zoo.recipes import Recipe, as_flags, packaged_recipes, split_arguments
from zoo.saved import MODEL
from zoo.task import Task
from zoo.training.callbacks import Best, History, Last, Patience
from zoo.training.checkpoints import AtomicCheckpoints
from zoo.training.devices import (
    disable_slurm_requeue,
    environment,
    fastest_precision,
    make_trainer_root_path,
    own_gpu,
    require_every_process,
)
from zoo.training.parent import Parent
from zoo.training.parser import Parser, convert_setting_errors
from zoo.training.progress import Progress

# Lightning's advice on what is deliberate here.
NEEDLESS_WARNINGS = (
    ".*does not have many workers",
    ".*is smaller than the logging interval",
    "Checkpoint directory .* exists and is not empty",
    r"Found \d+ module\(s\) in eval mode",
    ".*when logging on epoch level in distributed setting",
    "Using `DistributedSampler` with the dataloaders",
    ".*LeafSpec",
    "Be aware that when using `ckpt_path`",
    "`LightningModule.configure_optimizers` returned `None`",  # the forest
    "`training_step` returned `None`",
)

PRECISIONS = (None, 32, "32", "32-true", "bf16-mixed", "16-mixed")
# Those that spawn or fork leave the scores in their children, and those that shard save no whole checkpoint.
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true")

log = logging.getLogger(__name__)


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """Keep standard output for results."""
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        for message in NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", message)
        yield


class TrainingCLI(LightningCLI):
    """Builds the model, the data module and the trainer, and chooses the run's folder."""

    model: Task
    datamodule: VideoDataModule
    run: RunFolder | None
    working_run: RunFolder  # for `fit`: `run`, or its pending directory

    def __init__(self, command: str, arguments: list[str]) -> None:
        logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)  # tips and adverts
        logging.getLogger("lightning.fabric.utilities.seed").setLevel(logging.WARNING)
        self.command = command
        self.recipes, self.checkpoint, name, flags = split_arguments(arguments)
        if command == "fit" and self.checkpoint:
            self.checkpoint = RunFolder.resolve_resume_path(self.checkpoint)
        self.checkpoint_run = RunFolder.holding(self.checkpoint) if self.checkpoint else None
        inherited = self.checkpoint_run.path / INHERITED if self.checkpoint_run else None
        if name and self.checkpoint and not (inherited and inherited.is_file()):
            raise UsageError("--from starts a new run, and --ckpt_path goes on with one. Give one of them.")
        self._parent = Parent.open(name) if name else None
        if self._parent and not (self.recipes and self.recipes[0].is_packaged):
            recipe = packaged_recipes().get(self._parent.model.architecture)
            self.recipes[:0] = [Recipe.find(str(recipe))] if recipe else []
        if self.checkpoint_run and not self.recipes:
            self.recipes = [Recipe.find(str(self.checkpoint_run.path / CONFIG))]
        if not self.recipes and not any(
            f in ("-h", "--help", "--model") or f.startswith(("--model=", "--model.help")) for f in flags
        ):
            raise UsageError(f"Name a recipe, as in `{command} --config zoo/idg.yaml`, or a run's --ckpt_path.")
        nodes, devices = (1, 1) if command == "prepare" else layout()
        with convert_setting_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "LightningCLI's args parameter")
            warnings.filterwarnings("ignore", module="lightning.pytorch.cli")  # its deprecated calls
            super().__init__(
                Task,
                VideoDataModule,
                subclass_mode_model=True,
                save_config_callback=None,
                seed_everything_default=42,
                trainer_defaults={"enable_model_summary": False, "num_nodes": nodes, "devices": devices},
                parser_kwargs={"prog": f"violence-zoo {command}"},
                parser_class=Parser,
                args=flags,
                run=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        if inherited and inherited.is_file():
            self.datamodule.seen = Seen.read(inherited)  # the model that it started from may be gone
        elif name := self.config["from"]:  # perhaps from a run's config.yaml
            parent = self._parent or Parent.open(name)
            if self.run and parent.saved.folder.resolve().is_relative_to(self.run.path.resolve() / MODEL):
                raise UsageError(f"--out {self.run.path} holds the model given to --from. Name another folder.")
            parent.pass_on(self.model, self.datamodule)
            self._plain["from"] = parent.saved.name

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str | None, help="The folder for results. `fit` makes one under runs/.")
        parser.add_argument("--overwrite", action="store_true", help="Replace the results that --out holds.")
        parser.add_argument("--ckpt_path", type=str | None, help="The checkpoint to resume from, or to score.")
        parser.add_argument("--from", type=str | None, help="A saved model to fine-tune: a folder or a Hub id.")
        parser.add_argument("--demo", type=dict[str, Any] | None, help="In a recipe: flags for the demo source.")
        parser.add_lightning_class_args(Patience, "early_stopping")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        def parse(flags: list[str], on_demo: bool) -> Any:
            parts = [recipe.arguments(on_demo) for recipe in self.recipes]
            if self._parent:  # its settings win over our recipes, and the user's own win over them
                parts.insert(len(list(takewhile(lambda r: r.is_packaged, self.recipes))), self._parent.arguments())
            return parser.parse_args([*chain(*parts), *flags])

        self._plain = parse([flag for flag in args if not flag.startswith("--print_config")], on_demo=False)
        on_demo = self._plain.data.source in (DEMO, [DEMO])
        self.config = parse(args, on_demo)
        before, after = vars(self._plain.as_flat()), vars(self.config.as_flat())
        self._demo = {key.replace(".init_args", ""): after[key] for key in after if after[key] != before.get(key)}
        if on_demo:
            log.info(NOTICE)
        if self._demo:
            log.info("On the demo, the recipe changes to: %s", shlex.join(as_flags(self._demo)))
        if self.config.trainer.precision not in PRECISIONS:
            raise UsageError("--trainer.precision: use 32-true, bf16-mixed or 16-mixed.")
        if isinstance(strategy := self.config.trainer.strategy, str) and strategy not in STRATEGIES:
            raise UsageError(f"--trainer.strategy: use {', '.join(STRATEGIES)}.")

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init.trainer
        ours: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "precision": "32-true"}
        callbacks: list[Any] = [Progress()] if given.enable_progress_bar is not False else []
        plugins = _as_list(given.plugins) or environment(given.num_nodes, given.devices)
        self.run = RunFolder(typed_path(self.config.out)) if self.config.out else None
        if self.command == "fit":
            self.run, self.working_run = self._choose_run_directories()
            callbacks += [History(), Best(self.working_run.best.parent), Last(self.working_run.last.parent)]
            ours = {
                "logger": CSVLogger(self.working_run.path, name="logs")
                if given.logger in (None, True)
                else given.logger,
                "precision": given.precision or fastest_precision(given.accelerator),
            }
            plugins = [*plugins, AtomicCheckpoints()]
        callbacks = [*_as_list(given.callbacks), *callbacks]
        ours["default_root_dir"] = make_trainer_root_path(given.default_root_dir)
        trainer = super().instantiate_trainer(**ours, plugins=plugins, callbacks=callbacks, **kwargs)
        disable_slurm_requeue(trainer)
        require_every_process(trainer)
        return trainer

    def _choose_run_directories(self) -> tuple[RunFolder, RunFolder]:
        if resumed := self.checkpoint_run:
            parent = RunFolder(resumed.path.parent)
            return self.run or (parent if parent.pending == resumed else resumed), resumed
        run = self.run or RunFolder(make_default_output_path(getattr(self.model, "architecture", "fit")))
        return run, run.pending if run.has_results else run

    @property
    def device(self) -> torch.device:
        device = self.trainer.strategy.root_device
        return own_gpu() if self.command == "prepare" and device == torch.device("cuda", 0) else device

    def prepare_data(self, split: bool = True) -> None:
        self.datamodule.prepare(self.model.preprocessing, str(self.device), split)

    def resolved(self) -> str:
        """The settings as resolved, which repeat the run from any folder."""
        config = self._plain.clone()  # so that the demo's changes never reach real data
        config.data.source = list(map(resolve, self.datamodule.sources))
        config.data.infer_groups = self.datamodule.infer_groups
        for role, pinned in self.datamodule.pinned.items():
            config.data[role] = pinned or config.data[role]
        config.out, config.overwrite, config.demo = None, False, to_jsonable_python(self._demo) or None
        return self.parser.dump(config)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
