"""`evaluate`: score a saved model on every clip of a data set."""

import argparse
import logging

from datamodules.errors import ZooError
from datamodules.sources.catalogue import list_clips
from datamodules.sources.survey import report_faults, survey
from zoo.commands.options import add_model, add_out, add_sources, sources_of
from zoo.evaluation.evaluate import evaluate
from zoo.evaluation.run_folder import REPORT, RunFolder
from zoo.evaluation.tables import describe
from zoo.inference.compiled import bulk_predictor
from zoo.io.inventory import open_output_directory
from zoo.io.layouts import EVALUATE
from zoo.io.output_directory import make_default_output_path
from zoo.saved import SavedModel

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    description = "Score a saved model on every clip of a data set. Run it again to resume."
    parser = argparse.ArgumentParser(prog="violence-zoo evaluate", description=description)
    add_sources(parser)
    add_model(parser)
    parser.add_argument(
        "--data.skip_unreadable",
        dest="skip",
        nargs="?",
        const="true",
        type=str.lower,
        choices=["true", "false"],
        help="leave out, and list, clips that are unreadable or damaged, instead of stopping",
    )
    add_out(parser, make_default_output_path("evaluate"))
    options = parser.parse_intermixed_args(arguments)

    saved, listed = SavedModel.open(options.model), list_clips(sources_of(parser, options), options.dataset)
    out = RunFolder(options.out)
    with open_output_directory(out.path, EVALUATE, options.overwrite) as output:
        found = survey(listed)
        found.warn()
        report_faults(found.faults, skip=options.skip == "true")
        if not found.clips:
            raise ZooError("None of the clips can be used.")
        predictor = bulk_predictor(saved, options.detector, options.pose)
        result = evaluate(saved, predictor, found.clips, len(found.faults))
        with output.stage() as staging:
            staged = RunFolder(staging)
            staged.write_left_out(found.faults)
            staged.write_summary([result])
            staged.write_report([result])
            staged.write_scores(result)
    print(describe(result.record), flush=True)
    log.info("Saved in %s. Open %s.", out.path, out.path / REPORT)
    return 0
