"""`prepare`: fill the cache with what a recipe needs of a data set."""

from datamodules import cache
from datamodules.errors import format_count
from zoo.training.cli import TrainingCLI, quiet_stdout


def main(arguments: list[str]) -> int:
    cli = TrainingCLI("prepare", arguments)
    model, data = cli.model, cli.datamodule
    with quiet_stdout():
        if frozen := model.frozen():
            model.start()
        cli.prepare_data(split=False)
        if frozen:
            data.cache_features(model.to(cli.device), data.clips, training=data.clips)
    print(f"{format_count(len(data.clips), 'clip is', 'clips are')} ready in {cache.root()}")
    return 0
