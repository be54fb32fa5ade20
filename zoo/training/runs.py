"""A run from start to finish: train, test the best checkpoint, and write the folder."""

import logging
import shutil
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger

from datamodules.errors import UsageError
from datamodules.files import atomic, sha256, write_text
from datamodules.module import VideoDataModule
from datamodules.sources.clip import Held
from zoo.catalogue import flops
from zoo.evaluation.record import Record, Result, anonymous
from zoo.evaluation.run_folder import CONFIG, INHERITED, LEFT_OUT, REPORT, SPLIT, RunFolder
from zoo.hub.bundle import describe
from zoo.io.inventory import OutputDirectory, get_pending_path, open_output_directory
from zoo.io.layouts import RUN
from zoo.io.output_directory import make_busy_error
from zoo.loading import config_of, save_model
from zoo.saved import MODEL, SEEN, WEIGHTS
from zoo.task import MONITOR, Task
from zoo.training.callbacks import History
from zoo.training.checkpoints import Checkpoint, load_checkpoint_metadata, read_checkpoint, require_resumable
from zoo.training.cli import TrainingCLI, quiet_stdout
from zoo.training.facts import latest_result

log = logging.getLogger(__name__)


def fit(cli: TrainingCLI, split: Held = "test", report: bool = True) -> Result:
    """Train in `cli.working_run`. Earlier results in `cli.run` are replaced only once the new model is saved."""
    model, data, run, working_run, resume = cli.model, cli.datamodule, cli.run, cli.working_run, cli.checkpoint
    assert run
    config_of(model)  # fails now, not after training, if the model cannot be saved
    checkpoint = read_checkpoint(resume, model) if resume else None
    is_pending = working_run.path.resolve() == run.pending.path.resolve()
    if resume and not (cli.checkpoint_run and (is_pending or working_run.path.resolve() == run.path.resolve())):
        raise UsageError(f"A run resumes in its own folder: keep {resume} in its `checkpoints`, and leave out --out.")
    if (run.path / WEIGHTS).exists():  # its name would go on meaning the old one
        raise UsageError(f"--out {run.path} is a saved model. Name another folder.")

    with quiet_stdout(), ExitStack() as stack:
        output = None
        if cli.trainer.is_global_zero:
            resumable = run.last.is_file() or run.pending.last.is_file()
            hint = f", or resume with --ckpt_path {run.last}" if resumable else ""
            output = stack.enter_context(open_output_directory(run.path, RUN, cli.config.overwrite, bool(resume), hint))
            if run.has_results and not (resume or is_pending):  # another process wrote them since `cli` was built
                raise make_busy_error(run.path)
        if not resume:
            model.start()
            if model.pretrained or cli.config["from"]:
                log.info("Starting from %s weights.", model.origin.started_from)
        cli.prepare_data()
        if resume and checkpoint:
            require_resumable(resume, checkpoint, data)
            if is_pending:
                log.info("Resuming the interrupted --overwrite in %s.", working_run.path)
        elif output:
            stack.enter_context(_start_run(output, working_run, is_pending))
        if output and not is_pending:
            output.register_files(_list_training_files(cli, run))
        if output and not resume:
            _write_inputs(cli, working_run)
        try:
            result = _train_and_test(cli.trainer, model, data, working_run, resume, split)
        except SystemExit as stop:  # how Lightning ends on Ctrl-C and SIGTERM
            raise KeyboardInterrupt from stop
        if output and is_pending:
            shutil.rmtree(working_run.path / MODEL, ignore_errors=True)  # from an attempt that failed to publish
            _write_results(cli, result, working_run, report)
            output.publish(working_run.path)
        elif output:
            with output.stage(replaces=[MODEL, REPORT]) as staging:
                _write_results(cli, result, RunFolder(staging), report)
    return result


@contextmanager
def _start_run(output: OutputDirectory, working_run: RunFolder, is_pending: bool) -> Iterator[None]:
    """Clear the files of unfinished attempts, and those of this one if it fails before its first checkpoint."""

    def clear_working_run() -> None:
        output.discard(get_pending_path(output.path, RUN))
        if not is_pending:
            output.remove_files()

    clear_working_run()
    try:
        yield
    except BaseException:
        if not (working_run.last.is_file() or (working_run.has_results and not is_pending)):
            clear_working_run()
        raise


def _list_training_files(cli: TrainingCLI, run: RunFolder) -> list[str]:
    """The files that are written in place before and during training."""
    paths = [run.best, run.last]
    for logger in cli.trainer.loggers:
        if isinstance(logger, CSVLogger) and Path(logger.log_dir).is_relative_to(cli.working_run.path):
            log_directory = run.path / Path(logger.log_dir).relative_to(cli.working_run.path)
            paths += [log_directory / "metrics.csv", log_directory / "hparams.yaml"]
    names = [path.relative_to(run.path).as_posix() for path in paths]
    if not cli.checkpoint:
        names += [CONFIG, SPLIT, SEEN]
        names += [INHERITED] if cli.config["from"] else []
        names += [LEFT_OUT] if cli.datamodule.left_out else []
    return names


def _write_inputs(cli: TrainingCLI, run: RunFolder) -> None:
    data = cli.datamodule
    run.write_split(data.splits)
    data.seen.plus([*data.splits["train"], *data.splits["val"]]).write(run.path / SEEN)
    if cli.config["from"]:
        data.seen.write(run.path / INHERITED)
    run.write_left_out(data.left_out)
    write_text(run.path / CONFIG, cli.resolved())


def _write_results(cli: TrainingCLI, result: Result, run: RunFolder, report: bool) -> None:
    write_text(run.path / CONFIG, cli.resolved())  # a resumed run's only now, or flags that failed would stay
    _write_model(cli.model, result.record, run, report)
    run.write_scores(result)
    if report:
        run.write_report([result])


def score(trainer: Trainer, model: Task, data: VideoDataModule, checkpoint: Path, split: Held) -> Result:
    """Load a checkpoint into `model`, and score every clip of a split. Only the first rank reads the file."""
    if trainer.is_global_zero:
        model.on_load_checkpoint(load_checkpoint_metadata(checkpoint))
        model.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True, mmap=True)["state_dict"])
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0
    loop = trainer.test if split == "test" else trainer.validate
    loop(model, datamodule=data, verbose=False)
    return latest_result(trainer, model, data, split)


def _train_and_test(
    trainer: Trainer, model: Task, data: VideoDataModule, run: RunFolder, resume: Path | None, split: Held
) -> Result:
    log.info("Training on %s, in %s.", trainer.strategy.root_device, trainer.precision)
    try:
        trainer.fit(model, data, ckpt_path=resume, weights_only=True)
    except (MisconfigurationException, ValueError) as error:
        if "lightning" not in Path(traceback.extract_tb(error.__traceback__)[-1].filename).parts:
            raise  # not one of Lightning's checks
        raise UsageError(f"A --trainer setting doesn't fit this run. {' '.join(str(error).split())}") from error
    history = next(c for c in trainer.callbacks if isinstance(c, History)).state_dict()  # type: ignore[attr-defined]

    trainer.strategy.barrier()
    chosen_by: str | None = MONITOR
    if not trainer.strategy.broadcast(run.best.is_file()):
        log.warning("No epoch was validated, so the final weights are tested.")
        chosen_by = None
        trainer.save_checkpoint(run.best, weights_only=False)
    result = score(trainer, model, data, run.best, split)
    if not trainer.is_global_zero:
        return result
    best, last = map(load_checkpoint_metadata, (run.best, run.last if run.last.is_file() else run.best))
    result.record["validation"] = best.get("validation") if chosen_by else None
    result.record["training"] = {
        "epochs": _epochs(last),
        "best_epoch": _epochs(best),
        "chosen_by": chosen_by,
        "seed": torch.initial_seed(),
        "batch_size": data.batch_size * trainer.world_size,
        "precision": trainer.precision,
        "resumed": resume is not None,
        **history,
    }
    return result


def _epochs(checkpoint: Checkpoint) -> int:
    """How many had been begun when it was saved."""
    return checkpoint["loops"]["fit_loop"]["epoch_progress"]["total"]["started"]


def _write_model(model: Task, record: Record, run: RunFolder, plotted: bool) -> None:
    """Save the model with its card, and add its cost and the weights' hash to `record`."""
    config = config_of(model)
    record["cost"] = {"parameters": sum(parameter.numel() for parameter in model.parameters()), "flops": flops(model)}
    with atomic(run.path / MODEL) as folder:
        save_model(model, folder, config)
        record["model"]["weights_sha256"] = sha256(folder / WEIGHTS)
        describe(folder, config, anonymous(record), plotted=plotted)
