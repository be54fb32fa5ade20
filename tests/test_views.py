from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.batches import collate
from datamodules.people.detections import People
from datamodules.people.tracker import Tracking
from datamodules.preprocessing import Preprocessing
from datamodules.views.base import Window
from datamodules.views.crop import Crop
from datamodules.views.graph import Graph
from datamodules.windows import Sampling
from tests.helpers import people, picture

BLANK = np.zeros((90, 160, 3), np.uint8)


def window(nodes, frames, images=None):
    """`nodes` are (id, frame, centre x, centre y), of people 0.1 wide and 0.2 tall."""
    parts = [
        replace(people([x - 0.05, y - 0.1, x + 0.05, y + 0.1], frame=frame), ids=np.array([identity]))
        for identity, frame, x, y in nodes
    ]
    return Window(images or [BLANK] * frames, People.join([people(), *parts]))


def edges(graph):
    return dict(zip(map(tuple, graph["edge_index"].T.tolist()), graph["edge_attr"].tolist(), strict=True))


def test_graph_matches_equations_2_to_5():
    nodes = [
        (0, 0, 0.2, 0.5),
        (1, 0, 0.45, 0.5),
        (2, 0, 0.8, 0.5),
        (0, 1, 0.23, 0.5),
        (0, 3, 0.23, 0.6),
        (1, 4, 0.3, 0.6),
    ]
    graph = Graph()(window(nodes, 5))
    np.testing.assert_allclose(graph["x"][4], [0.23, 0.6, 0.1, 0.2, 3 / 4], atol=1e-6)
    expected = {
        (0, 1): [0, 0.25 * 640 / 300],  # neighbours; node 2 is 0.35 from node 1
        (0, 3): [1 / 5, 0.03 * 640 / 300],
        (3, 4): [2 / 5, 0.1 * 360 / 300],  # nodes 0 and 4 are three frames apart, and 4 and 5 are two people
    }
    expected |= {(b, a): features for (a, b), features in expected.items()}
    assert edges(graph) == {edge: pytest.approx(features, abs=1e-6) for edge, features in expected.items()}


@given(
    st.dictionaries(st.tuples(st.integers(0, 4), st.integers(0, 6)), st.tuples(*[st.integers(1, 8)] * 2), min_size=1)
)
def test_edges_are_exactly_those_of_the_rules(places):
    nodes = [(identity, frame, x / 9, y / 9) for (identity, frame), (x, y) in places.items()]
    expected = [
        (i, j)
        for (i, a), (j, b) in product(enumerate(nodes), repeat=2)
        if (a[0] == b[0] and 0 < abs(a[1] - b[1]) <= 2)
        or (i != j and a[1] == b[1] and np.hypot(a[2] - b[2], a[3] - b[3]) < 0.3)
    ]
    assert sorted(map(tuple, Graph()(window(nodes, 7))["edge_index"].T.tolist())) == expected


def test_nobody_is_one_node_of_zeros_in_a_mirror_too():
    graph = Graph()(window([], 4))
    assert graph["x"].tolist() == Graph().mirror(graph)["x"].tolist() == [[0] * 5]
    assert graph["edge_index"].shape == (2, 0)


def test_batching_keeps_ids_and_frame_numbers():
    graph = Graph()(window([(7, 0, 0.2, 0.5), (7, 1, 0.2, 0.5)], 2))
    second = collate([{"graph": graph}] * 2)["graph"]
    assert second.ids.tolist() == [7] * 4
    assert second.frames.tolist() == [0, 1, 0, 1]
    assert second.edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]


def test_crop_is_one_box_round_everybody():
    image = np.zeros((100, 200, 3), np.uint8)
    image[20:70, 30:130] = 255
    nodes = [(0, 0, 0.2, 0.3), (1, 2, 0.6, 0.6)]
    assert Crop(frames=3)(window(nodes, 3, [image] * 3))["pixels"].min() == 255
    image[20, 30] = image[69, 129] = 0
    assert Crop(frames=3)(window(nodes, 3, [image] * 3))["pixels"][:, [0, -1], [0, -1]].max() == 0


@pytest.mark.parametrize(("count", "expected"), [(15, range(0, 15, 2)), (2, [0] * 4 + [1] * 4), (1, [0] * 8)])
def test_crop_frames_are_evenly_spaced(count, expected):
    pixels = Crop()(window([], count, [BLANK + n for n in range(count)]))["pixels"]
    assert pixels.shape == (8, 112, 112, 3)
    assert pixels[:, 0, 0, 0].tolist() == list(expected)


def test_mirroring_the_views_is_viewing_the_mirrored_footage():
    views = Preprocessing(sampling=Sampling(), tracking=Tracking(), crop=Crop(size=32), graph=Graph())
    images = [picture(n / 2) for n in range(4)]
    boxes = np.array([[[0.1 + n / 80, 0.125, 0.3 + n / 80, 0.75], [0.35, 0.25, 0.5, 0.875]] for n in range(4)])
    flipped = np.stack([1 - boxes[..., 2], boxes[..., 1], 1 - boxes[..., 0], boxes[..., 3]], -1)
    plain = views.of(views.window(images, [people(*frame) for frame in boxes]))
    mirror = views.of(views.window([image[:, ::-1] for image in images], [people(*frame) for frame in flipped]))
    for name, view in views.views.items():
        for key, array in view.mirror(plain[name]).items():
            np.testing.assert_allclose(array, mirror[name][key].astype(float), atol=1 if name == "crop" else 1e-6)


def test_a_short_clip_is_whole_and_a_long_one_is_windows():
    sampling = Sampling(rate=2, whole=3, window=2, stride=1)
    assert list(sampling.cut(range(6))) == [[0, 1, 2, 3, 4, 5]]
    assert list(sampling.cut(range(7))) == [[0, 1, 2, 3], [2, 3, 4, 5], [3, 4, 5, 6]]
    assert list(sampling.cut(range(8))) == [[0, 1, 2, 3], [2, 3, 4, 5], [4, 5, 6, 7]]
