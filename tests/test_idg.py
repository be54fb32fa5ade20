"""The network, against small cases worked out from the paper's equations."""

import math

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch_geometric.data import Batch, Data
from torchvision.models.video import r3d_18

from datamodules.downloads import DownloadFailed
from datamodules.errors import ZooError
from zoo.models import r3d
from zoo.models.idg import IDG, AttentionFusion, GraphBranch


def assign(layer, weight, bias=0.0):
    layer.weight.data = torch.tensor(weight, dtype=torch.float32)
    layer.bias.data[:] = torch.tensor(bias)


def test_gine_update_and_pooling_match_equations_8_to_10():
    branch = GraphBranch(layers=1, dropout=0.5, width=1).eval()
    assign(branch.nodes, [[10, 0, 0, 0, 0]])  # h = 1, 2, 3
    assign(branch.edges, [[5, -10]])  # z = 1 between nodes 0 and 1, and -2.5 between 1 and 2
    conv = branch.convs[0]
    assert conv.eps.requires_grad
    conv.eps.data[:] = 0.5
    assign(conv.nn[0], [[2]], -10.0)
    assign(conv.nn[2], [[1]], 1.0)
    assign(branch.pool.gate_nn, [[math.log(2)]])
    graph = Data(
        x=torch.tensor([[0.1], [0.2], [0.3]]) * torch.eye(5)[0],
        edge_index=torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]),
        edge_attr=torch.tensor([[0.2, 0], [0.2, 0], [0, 0.25], [0, 0.25]]),
    )
    updated = []
    conv.register_forward_hook(lambda *call: updated.extend(call[2].flatten().tolist()))
    pooled = branch(Batch.from_data_list([graph]))
    # Sums: 1.5 + relu(2 + 1) = 4.5;  3 + relu(1 + 1) + relu(3 - 2.5) = 5.5;  4.5 + relu(2 - 2.5) = 4.5.
    assert updated == pytest.approx([1, 2, 1])  # relu(2 * sum - 10) + 1
    assert pooled.item() == pytest.approx((2 * 1 + 4 * 2 + 2 * 1) / 8, abs=1e-4)  # weights 2^h


def test_attention_gate_matches_equations_12_to_15():
    fusion = AttentionFusion(cnn_width=3, gnn_width=2)
    assign(fusion.cnn, [[1, 1, 0], [0, 0, 2]])  # (1, 2, 3) -> (3, 6)
    assign(fusion.gnn, [[1, 0], [0, -1]])  # (7, 2) -> (7, -2)
    assign(fusion.gate[0], [[-2, 0, 1, 0], [0, 0, 0, 1]])  # -> relu(1, -2) = (1, 0)
    assign(fusion.gate[2], [[math.log(3), 5], [0, 9]])  # softmax(ln 3, 0) = (3/4, 1/4)
    fused = fusion(torch.tensor([[1.0, 2, 3]]), torch.tensor([[7.0, 2]]))
    assert fused[0].tolist() == pytest.approx([0.75 * 3 + 0.25 * 7, 0.75 * 6 - 0.25 * 2])


@pytest.mark.parametrize(
    ("variant", "views", "fused"),
    [
        ("attention", "crop graph", 128),
        ("concat", "crop graph", 384),
        ("cnn_only", "crop", 256),
        ("gnn_only", "graph", 128),
    ],
)
def test_variants(variant, views, fused):
    model = IDG(variant)
    assert list(model.preprocessing.views) == views.split()
    assert model.head[0].in_features == fused


def test_torchvisions_weights_load_and_give_its_features(tmp_path):
    reference = r3d_18().eval()
    torch.save(reference.state_dict(), tmp_path / "r3d.pth")
    ours = r3d.R3D("layer1").eval()
    assert ours.start_from([str(tmp_path / "r3d.pth")]).startswith("sha256:")
    pixels = torch.randint(0, 256, (1, 4, 32, 32, 3), dtype=torch.uint8)
    transform = r3d.R3D_18_Weights.KINETICS400_V1.transforms(crop_size=(32, 32), resize_size=(32, 32))
    reference.fc = torch.nn.Identity()
    expected = reference(transform(pixels.permute(0, 1, 4, 2, 3)))
    torch.testing.assert_close(ours.trained_part(ours.frozen_part(pixels)), expected, atol=1e-4, rtol=1e-3)

    save_file({"other": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(ZooError, match=r"other.safetensors.*--model.init"):
        ours.start_from([str(tmp_path / "other.safetensors")])


def test_imagenet_follows_a_failed_kinetics_download_and_is_inflated(monkeypatch):
    def refuse(*_):
        raise DownloadFailed("no route")

    flat = timm.create_model("resnet18", zero_init_last=False).eval()
    monkeypatch.setattr(r3d, "download", refuse)
    monkeypatch.setattr(r3d, "_imagenet_weights", flat.state_dict)
    network = r3d.R3D().eval()
    with pytest.raises(ZooError, match=r"r3d_18-b3b3357e.pth.*--model.init FILE"):
        network.start_from(["kinetics400"])
    assert network.start_from(["kinetics400", "imagenet"]) == "imagenet"
    image = torch.randn(1, 64, 8, 8)
    still_video = image[:, :, None].expand(-1, -1, 20, -1, -1)
    torch.testing.assert_close(network.stages["layer2"](still_video)[:, :, 5], flat.layer2(image), atol=1e-4, rtol=1e-4)
