"""IDG-ViolenceNet: a 3D CNN on the people's crop, fused with a GNN on their identity graph.

Huang and Jiang, Sensors 2025, doi 10.3390/s25206272. Equation numbers are the paper's.
"""

from typing import Annotated, Any, ForwardRef, Literal, evaluate_forward_ref

import torch
from pydantic import Field, validate_call
from torch import Tensor, nn
from torch_geometric import inspector
from torch_geometric.data import Data
from torch_geometric.nn import BatchNorm, GINEConv
from torch_geometric.nn.aggr import AttentionalAggregation

from datamodules.batches import FEATURES, Batch
from datamodules.features import Frozen
from datamodules.people.tracker import Tracking
from datamodules.preprocessing import Preprocessing
from datamodules.views.crop import Crop
from datamodules.views.graph import Graph
from datamodules.windows import Sampling
from zoo.models.r3d import CHANNELS, IMAGENET_LICENCE, IMAGENET_MODEL, R3D, Freeze
from zoo.task import LearningRate, Task

NODE_FEATURES, EDGE_FEATURES = 5, 2  # eqs. 2 and 5
CNN_WIDTH, GNN_WIDTH, HEAD_WIDTH = 256, 128, 128
HEAD_DROPOUT = 0.5


def _eval_type(hint: object, names: dict[str, Any]) -> object:
    return evaluate_forward_ref(ForwardRef(hint), globals=names) if isinstance(hint, str) else hint


inspector.eval_type = _eval_type  # PyG 2.8's own calls `typing._eval_type` in a way that Python 3.15 refuses


class GraphBranch(nn.Module):
    """A batch of identity graphs to [B, 128] (eqs. 8 to 10)."""

    def __init__(self, layers: int, dropout: float, width: int = GNN_WIDTH) -> None:
        super().__init__()
        self.nodes = nn.Linear(NODE_FEATURES, width)
        self.edges = nn.Linear(EDGE_FEATURES, width)
        self.convs = nn.ModuleList(
            GINEConv(nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)), train_eps=True)
            for _ in range(layers)
        )
        self.norms = nn.ModuleList(BatchNorm(width, allow_single_element=True) for _ in range(layers))
        self.dropout = nn.Dropout(dropout)
        self.pool = AttentionalAggregation(nn.Linear(width, 1))

    def forward(self, graphs: Data) -> Tensor:
        # Half precision would round away a person's movement between two frames.
        with torch.autocast(graphs.x.device.type, enabled=False):
            h, z = self.nodes(graphs.x), self.edges(graphs.edge_attr)
            for conv, norm in zip(self.convs, self.norms, strict=True):
                h = self.dropout(norm(conv(h, graphs.edge_index, z)).relu())
            return self.pool(h, graphs.batch, dim_size=graphs.num_graphs)


class AttentionFusion(nn.Module):
    """The two branches, projected to one width and summed under a learned gate (eqs. 12 to 15)."""

    def __init__(self, cnn_width: int = CNN_WIDTH, gnn_width: int = GNN_WIDTH) -> None:
        super().__init__()
        width = min(cnn_width, gnn_width)
        self.cnn = nn.Linear(cnn_width, width)
        self.gnn = nn.Linear(gnn_width, width)
        self.gate = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 2), nn.Softmax(-1))

    def forward(self, cnn: Tensor, gnn: Tensor) -> Tensor:
        cnn, gnn = self.cnn(cnn), self.gnn(gnn)
        weights = self.gate(torch.cat([cnn, gnn], -1))
        return weights[:, :1] * cnn + weights[:, 1:] * gnn


class IDG(Task):
    """IDG-ViolenceNet.

    Args:
        variant: Both branches, fused by `attention` or `concat`; or one alone.
        init: The CNN's start weights: `kinetics400`, `imagenet`, `random` or a file. Of a list, the first
            that can be had.
        freeze: The last stage of the CNN that is not trained. Its output is cached.
        lr: Adam's learning rate.
        gnn_layers: How many GINE layers.
        dropout: After the CNN and each GINE layer.
    """

    architecture = "idg"

    @validate_call
    def __init__(
        self,
        variant: Literal["attention", "concat", "cnn_only", "gnn_only"] = "attention",
        init: str | tuple[str, ...] = ("kinetics400", "imagenet"),
        freeze: Freeze = "none",
        lr: LearningRate = 0.001,
        gnn_layers: Annotated[int, Field(ge=1, le=16)] = 2,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2,
        sampling: Sampling = Sampling(),
        tracking: Tracking = Tracking(),
        crop: Crop = Crop(),
        graph: Graph = Graph(),
    ) -> None:
        has_cnn, has_gnn = variant != "gnn_only", variant != "cnn_only"
        views = Preprocessing(
            sampling=sampling,
            tracking=tracking,
            crop=crop if has_cnn else None,
            graph=graph if has_gnn else None,
        )
        super().__init__(views, lr)
        self.init = [init] if isinstance(init, str) else init
        self.cnn = R3D(freeze) if has_cnn else None
        if has_cnn:
            self.pretrained = [f"R3D-18 ({' or '.join(self.init)})"]
            self.cnn_fc = nn.Sequential(nn.Dropout(dropout), nn.Linear(CHANNELS, CNN_WIDTH))
        self.gnn = GraphBranch(gnn_layers, dropout) if has_gnn else None
        self.fusion = AttentionFusion() if variant == "attention" else None
        fused = GNN_WIDTH if self.fusion else CNN_WIDTH * has_cnn + GNN_WIDTH * has_gnn
        self.head = nn.Sequential(
            nn.Linear(fused, HEAD_WIDTH), nn.ReLU(), nn.Dropout(HEAD_DROPOUT), nn.Linear(HEAD_WIDTH, 2)
        )

    def forward(self, batch: Batch) -> Tensor:
        """`crop` [B, T, H, W, 3] or its cached `features`, and `graph`, to logits [B, 2]."""
        branches = []
        if self.cnn:
            x = batch[FEATURES].float() if FEATURES in batch else self.cnn.frozen_part(batch["crop"])
            branches.append(self.cnn_fc(self.cnn.trained_part(x)))
        if self.gnn:
            branches.append(self.gnn(batch["graph"]))
        return self.head(self.fusion(*branches) if self.fusion else torch.cat(branches, -1))

    def load_start_weights(self) -> str:
        return self.cnn.start_from(self.init) if self.cnn else "random"

    def bases(self, started_from: str) -> dict[str, str]:
        """torchvision states no licence for its Kinetics weights."""
        return {IMAGENET_MODEL: IMAGENET_LICENCE} if started_from == "imagenet" else super().bases(started_from)

    def frozen(self) -> Frozen | None:
        cnn = self.cnn
        if not (cnn and cnn.frozen_stages):
            return None
        return self.cacheable("crop", cnn.frozen_part, cnn.frozen_state(), cnn.frozen_stages)
