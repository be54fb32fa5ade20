"""`push`: publish a model, or every variant of an ablation, on the Hugging Face Hub."""

import argparse
import logging
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from zoo.commands.options import add_out
from zoo.io.inventory import open_output_directory
from zoo.io.layouts import PUSH
from zoo.io.output_directory import make_default_output_path

UPLOAD = "upload"

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    description = "Upload a model's weights, config, record, card and plots. The token comes from `hf auth login`."
    parser = argparse.ArgumentParser(prog="violence-zoo push", description=description)
    parser.add_argument(
        "model", metavar="RUN_OR_MODEL", help="a model's folder, or one that fit, crossval or ablate wrote"
    )
    parser.add_argument("--repo", required=True, metavar="OWNER/NAME", help="an ablation adds -VARIANT for each")
    parser.add_argument("--public", action="store_true", help="otherwise it is private, and a public one is refused")
    parser.add_argument("--license", help="the Hub's id of the licence that you give it, such as mit")
    parser.add_argument("--dry-run", action="store_true", help="write and list the files, and send nothing")
    add_out(parser, None, "keep the files here (default: for --dry-run, a new folder under runs/)")
    options = parser.parse_args(arguments)
    from zoo.hub.bundle import check_repo, write_bundle
    from zoo.hub.choice import models_in, with_study
    from zoo.hub.upload import files_in, upload

    check_repo(options.repo)
    models = models_in(options.model, options.repo)
    with ExitStack() as held:
        if options.out or options.dry_run:
            out = options.out or make_default_output_path("push")
            output = held.enter_context(open_output_directory(out, PUSH, options.overwrite))
            staging = held.enter_context(output.stage())  # which has none of the user's files, so none is uploaded
        else:
            out = staging = Path(held.enter_context(TemporaryDirectory()))
        folders = {repo: staging / UPLOAD / repo.partition("/")[2] for repo in models}
        for repo, folder in folders.items():
            check_repo(repo)
            write_bundle(with_study(*models[repo]), folder, repo, options.license)
        if options.dry_run:
            for repo, folder in folders.items():
                print(f"{repo} ({'public' if options.public else 'private'}), from {out / UPLOAD / folder.name}:")
                print(*(f"{path.stat().st_size:>14,}  {name}" for name, path in files_in(folder).items()), sep="\n")
            log.info("Nothing was sent.")
        else:
            print(*upload(folders, options.public), sep="\n")
    return 0
