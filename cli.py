"""The entry point. Installed, it is the `violence-zoo` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from datamodules.errors import ZooError
from datamodules.terminal import configure_logging
from zoo import __version__
from zoo.commands.tracebacks import install_exception_hooks, print_traceback, redact_credentials

# Each is a module of zoo.commands, imported only when called, because most of them need Lightning.
COMMANDS = {
    "fit": "train a model, test its best checkpoint and save it",
    "validate": "score a checkpoint on the validation clips",
    "test": "score a checkpoint on the test clips",
    "crossval": "train and test over folds and seeds, and pool the results",
    "ablate": "compare a recipe's variants, or any flag's values, on identical splits",
    "evaluate": "score a saved model on every clip of a data set",
    "audit": "report on a data set's clips, groups, copies and unreadable files",
    "prepare": "fill the cache with what a recipe needs of a data set",
    "predict": "score videos with a saved model",
    "scan": "find timed events in long recordings, folders and cameras",
    "calibrate": "set a camera's threshold from its own calm footage",
    "export": "write a model as ONNX",
    "explain": "show what a model's score of one video rests on",
    "push": "publish a model, or an ablation, on the Hugging Face Hub",
    "models": "list the zoo: what each model needs, its parameters and its FLOPs",
    "cache": "show the cache's size, or clear it",
    "adapt-detector": "fit the person detector to one site's cameras",
}
INTERRUPTED = 130


def main(arguments: Sequence[str]) -> int:
    """Run one command. Returns its exit status: 0 done, 1 some input failed, 2 wrong call."""
    arguments, debug = _remove_debug_flag(arguments)
    parser = argparse.ArgumentParser(prog="violence-zoo", description="Recognize violence in video.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("--debug", action="store_true", help="with any command: print the traceback of an error")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    # If the command was left out, argparse quotes the first argument, which may be a camera's URL.
    command = parser.parse_args([redact_credentials(argument, [argument]) for argument in arguments[:1]]).command

    try:
        try:
            return import_module(f"zoo.commands.{command.replace('-', '_')}").main(arguments[1:])
        except (ZooError, OSError, KeyboardInterrupt) as error:
            if debug:
                print_traceback(error, arguments)
            raise
    except ZooError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:  # the reader has left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(
            f"error: {where}{error.strerror or error}. Check the path, its permissions and the free disk space "
            "(VIOLENCE_ZOO_CACHE moves the cache, and --out the results).",
            file=sys.stderr,
        )
        return 1


def _remove_debug_flag(arguments: Sequence[str]) -> tuple[list[str], bool]:
    """The other arguments, and whether --debug was among those before any `--`."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    flags = [argument for argument in arguments[:end] if argument != "--debug"]
    return [*flags, *arguments[end:]], len(flags) < end


def run() -> None:
    configure_logging()
    install_exception_hooks(sys.argv[1:])
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.stdout.flush()
        os._exit(INTERRUPTED)  # without waiting for threads that are deep in a long video; writes are atomic


if __name__ == "__main__":
    run()
