"""`fit`: train a model, test its best checkpoint and save it."""

import logging
import shlex
import sys

from zoo.evaluation.tables import describe
from zoo.training import runs
from zoo.training.cli import TrainingCLI

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    cli = TrainingCLI("fit", arguments)
    model, data, run = cli.model, cli.datamodule, cli.run
    assert run
    if not cli.trainer.is_global_zero:  # it would only repeat the first
        for package in ("datamodules", "zoo"):
            logging.getLogger(package).setLevel(logging.ERROR)
    try:
        record = runs.fit(cli).record
    except KeyboardInterrupt:
        if cli.working_run.last.is_file():
            log.warning("\nTo resume: fit --ckpt_path %s", run.last)
        raise

    if cli.trainer.is_global_zero:
        program = f"python {shlex.quote(sys.argv[0])}" if sys.argv[0].endswith("cli.py") else "violence-zoo"
        print(describe(record), flush=True)
        log.info("Saved in %s. To score a video:", run.path)
        log.info("  %s predict VIDEO --model %s", program, shlex.quote(str(run.path)))
        if data.is_demo:
            log.info("To train on real footage, in folders named `violent` and `non-violent`:")
            log.info("  %s fit --config zoo/%s.yaml --data.source path/to/clips", program, model.architecture)
    return 0
