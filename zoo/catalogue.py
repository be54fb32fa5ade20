"""What the zoo holds, found from its recipes: a new model needs no entry here."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, get_args, get_type_hints

import yaml
from torch.utils.flop_counter import FlopCounterMode

from datamodules.batches import collate
from zoo.inference.conversion import probe
from zoo.recipes import packaged_recipes
from zoo.task import Task

PEOPLE_IN_A_PROBE = 2


@dataclass(frozen=True)
class Entry:
    recipe: str
    variant: str | None
    model_class: type[Task]
    settings: dict[str, Any]

    def build(self) -> Task:
        """With random weights."""
        return self.model_class(**self.settings)


def entries() -> Iterator[Entry]:
    """Every variant of every packaged recipe."""
    for name, path in packaged_recipes().items():
        model = yaml.safe_load(path.read_text(encoding="utf-8"))["model"]
        module, _, class_name = model["class_path"].rpartition(".")
        model_class = getattr(import_module(module), class_name)
        for variant in variants_of(model_class) or [None]:
            settings = model["init_args"] | ({"variant": variant} if variant else {})
            yield Entry(f"zoo/{name}.yaml", variant, model_class, settings)


def variants_of(model_class: type[Task]) -> tuple[str, ...]:
    return get_args(get_type_hints(model_class.__init__).get("variant"))


def needs(model: Task) -> list[str]:
    """What must be fetched before it trains."""
    views = model.preprocessing
    people = ["YOLO11 pose" if views.needs_keypoints else "YOLO11"] if views.tracking else []
    return people + model.pretrained


def flops(model: Task) -> int:
    """Of the network, for one window with two people in it. A multiplication and an addition count as two."""
    sampling = model.preprocessing.sampling
    sample = probe(model.preprocessing, PEOPLE_IN_A_PROBE, round(sampling.window * sampling.rate))
    with FlopCounterMode(display=False) as counter:
        model.eval().requires_grad_(False).candidates(collate([sample]))
    return counter.get_total_flops()
