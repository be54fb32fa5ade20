"""`test`: score a checkpoint on the test clips."""

from contextlib import nullcontext

from datamodules.errors import UsageError
from datamodules.sources.clip import Held
from zoo.evaluation.run_folder import RunFolder
from zoo.evaluation.tables import describe
from zoo.io.inventory import open_output_directory
from zoo.io.layouts import RUN
from zoo.saved import MODEL, WEIGHTS
from zoo.training import runs
from zoo.training.checkpoints import read_checkpoint, require_unseen
from zoo.training.cli import TrainingCLI, quiet_stdout


def main(arguments: list[str]) -> int:
    return score_checkpoint("test", "test", arguments)


def score_checkpoint(command: str, split: Held, arguments: list[str]) -> int:
    cli = TrainingCLI(command, arguments)
    model, data, run, path = cli.model, cli.datamodule, cli.run, cli.checkpoint
    if path is None:
        raise UsageError(f"`{command}` needs trained weights: give --ckpt_path RUN/checkpoints/best.ckpt.")
    checkpoint = read_checkpoint(path, model)
    if run and (run.best.is_file() or run.last.is_file() or (run.path / MODEL / WEIGHTS).is_file()):
        raise UsageError(f"--out {run.path} holds a training run. Name another folder.")
    writes = cli.trainer.is_global_zero
    opening = open_output_directory(run.path, RUN, cli.config.overwrite) if run and writes else nullcontext()
    with quiet_stdout(), opening as output:
        cli.prepare_data()
        require_unseen(path, checkpoint, data, split)
        result = runs.score(cli.trainer, model, data, path, split)
        if output:
            with output.stage() as staging:
                staged = RunFolder(staging)
                staged.write_split(data.splits)
                staged.write_left_out(data.left_out)
                staged.write_scores(result)
                staged.write_report([result])
    if writes:
        print(describe(result.record))
    return 0
