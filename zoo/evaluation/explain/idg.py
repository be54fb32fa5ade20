"""IDG-ViolenceNet's score: its graph, its crop, its gate and its pooling."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor, nn

from cards.plots import style
from datamodules.cache import Array, Arrays
from datamodules.preprocessing import Sample
from datamodules.views.base import Window, evenly_spaced
from zoo.evaluation.explain.drawing import Explanation, Picture, canvas, caption, colour, ink, png, strip
from zoo.models.idg import IDG

FRAMES_SHOWN, PEOPLE_NAMED, MOST_LABELS = 6, 5, 110


def explain_idg(model: IDG, window: Window, sample: Sample, found: Explanation) -> None:
    watched = {"gate": model.fusion and model.fusion.gate, "pooling": model.gnn and model.gnn.pool.gate_nn}
    with _outputs({name: module for name, module in watched.items() if module}) as outputs:
        model.score(sample)
    if "gate" in outputs:
        cnn, gnn = outputs["gate"][0].tolist()
        found.facts["gate"] = {"cnn": cnn, "gnn": gnn}
        found.lines["gate"] = f"{cnn:.2f} on the CNN, {gnn:.2f} on the graph"
    if "graph" in sample and len(window.people):
        graph, attention = sample["graph"], outputs["pooling"][:, 0].softmax(0).cpu().numpy()
        shares = {int(track): float(attention[graph["ids"] == track].sum()) for track in np.unique(graph["ids"])}
        shares = dict(sorted(shares.items(), key=lambda item: -item[1]))
        found.facts["attention"] = [{"track": track, "share": share} for track, share in shares.items()]
        found.lines["attention"] = ", ".join(f"{s:.0%} on track {t}" for t, s in list(shares.items())[:PEOPLE_NAMED])
        spatial = graph["edge_attr"][:, 0] == 0
        for kind, kept in {"spatial": ~spatial, "temporal": spatial}.items():
            fewer = {**graph, "edge_index": graph["edge_index"][:, kept], "edge_attr": graph["edge_attr"][kept]}
            score = found.facts[f"score_without_{kind}_edges"] = float(model.score({**sample, "graph": fewer})[0])
            found.lines[f"without {kind} edges"] = f"{score:.3f}, with {(~kept).sum() // 2} removed"
        about = (
            "A colour for each track, darker with time, labelled track@frame. Closer edges are darker: upright ones "
            "join neighbours, and the others follow one person. A node's area grows with the attention on it."
        )
        found.pictures["graph"] = Picture("The identity graph", about, _graph(graph, attention, len(window.images)))
        about = "Each track's share of the attention in pooling, over the whole window."
        found.pictures["people"] = Picture("Who was attended to", about, _people(window, shares))
    elif "graph" in sample:
        found.facts["attention"], found.lines["attention"] = [], "nobody was seen, so the graph is empty"
    if "crop" in sample:
        about = "One box round everybody, or the whole frame if nobody was seen."
        found.pictures["crop"] = Picture("What the CNN saw", about, png(strip(sample["crop"]["pixels"], 8)))


@contextmanager
def _outputs(modules: Mapping[str, nn.Module]) -> Iterator[dict[str, Tensor]]:
    outputs: dict[str, Tensor] = {}
    with ExitStack() as hooks:
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(lambda *call, name=name: outputs.update({name: call[2]})))
        yield outputs


def _graph(graph: Arrays, attention: Array, frames: int) -> bytes:
    points = np.column_stack([graph["frames"], graph["x"][:, 0]])
    once = graph["edge_index"][0] < graph["edge_index"][1]
    distance = graph["edge_attr"][once, 1]
    darkness = 0.7 - 0.6 * distance / (distance.max(initial=0) or 1)
    light = 0.65 * (1 - graph["x"][:, 4:])
    colours = np.array([colour(track) for track in graph["ids"]]) * (1 - light) * 0.85 + light
    with style():
        figure = Figure((11, 5.5), layout="constrained")
        axes = figure.add_subplot(xlabel="Analysed frame", ylabel="Across the picture, from the left")
        axes.grid(False)
        edges = list(points[graph["edge_index"][:, once].T])
        axes.add_collection(LineCollection(edges, colors=[(0, 0, 0, alpha) for alpha in darkness], linewidths=0.8))
        axes.scatter(points[:, 0], points[:, 1], s=25 + 220 * attention / attention.max(), c=colours, zorder=2)
        labelled = graph["frames"] % -(-len(points) // MOST_LABELS) == 0
        for track, frame, point in zip(
            graph["ids"][labelled], graph["frames"][labelled], points[labelled], strict=True
        ):
            axes.annotate(f"{track}@{frame}", point, (5, 6), textcoords="offset points", fontsize=7)
        axes.set_xlim(-0.5, frames)
        return png(figure)


def _people(window: Window, shares: Mapping[int, float]) -> bytes:
    people, images = window.people, []
    for frame in np.unique(evenly_spaced(len(window.images), FRAMES_SHOWN)):
        images.append(image := canvas(window.images[frame]))
        here = people.frames == frame
        for track, box in zip(people.ids[here].tolist(), people.boxes[here], strict=True):
            left, top, right, bottom = (box * (image.shape[1::-1] * 2)).round().astype(int).tolist()
            cv2.rectangle(image, (left, top), (right, bottom), ink(track), 1 + round(4 * shares[track]))
            if track in list(shares)[:PEOPLE_NAMED]:
                caption(image, f"{track}: {shares[track]:.0%}", (left, top - 20), ink(track))
        caption(image, f"{window.start + frame / window.rate:.1f} s", (0, image.shape[0] - 20))
    return png(strip(images, 3))
