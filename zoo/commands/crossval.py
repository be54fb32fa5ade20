"""`crossval`: train and test over folds and seeds, and pool the results."""

import argparse
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from datamodules.errors import UsageError
from datamodules.hub_client import pin_revisions
from zoo.evaluation.pooling import add_gains
from zoo.evaluation.record import FORMAT, Result
from zoo.evaluation.run_folder import CONFIG, METRICS, REPORT, RUNS, RunFolder, variant_folder
from zoo.evaluation.study import Study, each_message_once
from zoo.evaluation.tables import compare, describe
from zoo.io.inventory import OutputDirectory, get_pending_path, open_output_directory
from zoo.io.layouts import ABLATE, CROSSVAL, list_files
from zoo.recipes import LEGACY_GROUPS_FLAG, predates_inferred_groups
from zoo.training.cli import TrainingCLI

PAPER_SEEDS = (42, 1337, 2020, 2021, 3407)  # IDG-ViolenceNet's
MOST_COUNTED = 10

Variants = Mapping[str, list[str]]

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    parser = make_parser("crossval", __doc__, "5, or the single split of a set that has a test split")
    return run_study("crossval", *parser.parse_known_args(arguments), lambda _: {"": []})


def make_parser(command: str, description: str, default_folds: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"violence-zoo {command}",
        description=description.partition(": ")[2].capitalize(),
        epilog="It takes `fit`'s flags too, such as --config, --data.source and --out. Run it again to resume.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--folds",
        type=int,
        help=f"how many, where the source has none of its own; 1 is `fit`'s single split (default: {default_folds})",
    )
    parser.add_argument(
        "--seeds",
        nargs="+",
        metavar="SEED",
        help=f"the training seeds; one number up to {MOST_COUNTED} is how many (default: the recipe's seed)",
    )
    parser.add_argument(
        "--on",
        choices=["test", "val"],
        default="test",
        help="which clips to score; `val` is for choosing settings, and has one split by default",
    )
    return parser


def run_study(
    command: str, options: argparse.Namespace, flags: list[str], variants_of: Callable[[TrainingCLI], Variants]
) -> int:
    with each_message_once(), pin_revisions():
        base = TrainingCLI(command, flags)
        if base.checkpoint:
            raise UsageError(f"`{command}` takes no --ckpt_path. To resume, run the same command again.")
        if base.trainer.world_size > 1:
            raise UsageError(f"`{command}` trains on one device. Use --trainer.devices 1, with no launcher.")
        if ours := [flag for flag in flags if flag.startswith("--data.fold")]:
            raise UsageError(f"`{command}` runs every fold, so it takes --folds N, not {ours[0]}.")
        variants = variants_of(base)
        study, out = _find_legacy_study(base, options, flags, variants) or _plan_study(base, options, flags, variants)
        with open_output_directory(out.path, CROSSVAL if "" in variants else ABLATE, overwrite=True) as output:
            try:
                results = _run_in_directory(study, output, base.config.overwrite, base.model.architecture)
            except KeyboardInterrupt:
                log.warning("\nTo resume, run the same command again.")
                raise
    print(describe(results[0].record) if "" in variants else compare(results), flush=True)
    log.info("Saved in %s. Open %s.", out.path, out.path / REPORT)
    return 0


def _plan_study(
    base: TrainingCLI, options: argparse.Namespace, flags: list[str], variants: Variants
) -> tuple[Study, RunFolder]:
    seeds = _seeds(options.seeds, base.config.seed_everything)
    requested_folds = 1 if options.on == "val" and options.folds is None else options.folds
    study = Study(base, flags, variants, _folds(requested_folds, base, base.command == "crossval"), seeds, options.on)
    return study, base.run or RunFolder(Path("runs", f"{base.model.architecture}-{base.command}-{study.identity[:8]}"))


def _find_legacy_study(
    base: TrainingCLI, options: argparse.Namespace, flags: list[str], variants: Variants
) -> tuple[Study, RunFolder] | None:
    """Return this command's study if it was started before groups were inferred, so that it keeps its folds."""
    directories = [base.run.path] if base.run else Path("runs").glob(f"{base.model.architecture}-{base.command}-*")
    legacy = [path for path in directories if any(map(predates_inferred_groups, path.glob(f"**/{RUNS}/*/{CONFIG}")))]
    if not legacy or base.config.overwrite:
        return None
    flags = [LEGACY_GROUPS_FLAG, *flags]
    study, out = _plan_study(TrainingCLI(base.command, flags), options, flags, variants)
    if out.path not in legacy:
        return None
    log.warning("%s was started without inferred groups, so it continues with %s.", out.path, LEGACY_GROUPS_FLAG)
    return study, out


def _run_in_directory(study: Study, output: OutputDirectory, overwrite: bool, architecture: str) -> list[Result]:
    """Continue the study in place or, if it replaces earlier results, in a pending directory until it is complete."""

    def finish_runs(directory: Path) -> list[Result]:
        results = study.finish(directory)
        return results if study.runs[0].variant else [replace(results[0], name=architecture)]

    pending = get_pending_path(output.path, output.layout)
    conflict = study.conflict(output.path, output.list_owned_files())
    if not (conflict or (overwrite and (output.path / METRICS).exists())):
        output.register_runs([run.place.as_posix() for run in study.runs])
        results = finish_runs(output.path)
        with output.stage(replaces=[]) as staging:
            _write(results, RunFolder(staging), study)
        return results

    if not pending.is_dir() or study.conflict(pending, list_files(pending)):
        if not overwrite:
            raise UsageError(
                f"--out {output.path} holds other results: {conflict}. Name another directory, or add --overwrite."
            )
        output.discard(pending)
    try:
        results = finish_runs(pending)
    except BaseException:
        if not any(RunFolder(pending / run.place).has_results for run in study.runs):
            output.discard(pending)
        raise
    _write(results, RunFolder(pending), study)
    output.publish(pending)
    return results


def _write(results: list[Result], out: RunFolder, study: Study) -> None:
    if study.runs[0].variant:
        add_gains(results)
        for result in results:
            RunFolder(out.path / variant_folder(result.name)).write_scores(result)
        out.write_record({"format": FORMAT, "variants": {result.name: result.record for result in results}})
    else:
        out.write_scores(results[0])
    out.write_summary(results)
    out.write_report(results)


def _folds(asked: int | None, base: TrainingCLI, folded_by_default: bool) -> int:
    data = base.datamodule
    if asked is not None and not 1 <= asked <= 100:
        raise UsageError("--folds: give a number from 1 to 100.")
    data.read_sources()
    if asked != 1 and (own := data.splitter.own_folds(data.clips)):
        if asked not in (None, own):
            log.warning("The source has %d folds of its own, which are used instead of --folds %d.", own, asked)
        return own
    has_test = data.splitter.kind != "random" and any(clip.split == "test" for clip in data.clips)
    if has_test and asked != 1:
        log.info("The source's own test clips are %s.", "in no fold" if asked else "used; --folds divides the others")
    return asked or (data.splitter.count_default_folds(data.clips) if folded_by_default and not has_test else 1)


def _seeds(given: list[str] | None, recipes: int) -> list[int]:
    text = " ".join(given or [f"[{int(recipes)}]"])
    words = re.split(r"[ ,]+", text.strip("[], "))
    if not all(word.isascii() and word.isdigit() and int(word) < 2**32 for word in words):
        raise UsageError(
            f"--seeds {text}: give whole numbers, as in `--seeds 42 1337`, or how many, as in `--seeds 3`."
        )
    if text.isdigit() and 1 <= int(text) <= MOST_COUNTED:
        return list(dict.fromkeys([int(recipes), *PAPER_SEEDS, *range(1, MOST_COUNTED)]))[: int(text)]
    return list(dict.fromkeys(map(int, words)))
