"""`validate`: score a checkpoint on the validation clips."""

from zoo.commands.test import score_checkpoint


def main(arguments: list[str]) -> int:
    return score_checkpoint("validate", "val", arguments)
