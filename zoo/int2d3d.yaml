# Int.2D-3D-CNN with the paper's settings. docs/int2d3d.md explains each, and what the paper leaves open.
seed_everything: 42
model:
  class_path: zoo.models.int2d3d.Int2D3D
  init_args:
    variant: m1
    backbones: [mobilenetv1_100.ra4_e3600_r224_in1k, mobilenetv2_100.ra_in1k]
    init: imagenet
    kernel: [1, 2, 2]
    lr: 0.001
    frames:
      frames: 16
      size: 224
data:
  batch_size: 8
  test_share: 0.2
  val_share: 0.1
trainer:
  max_epochs: 500
early_stopping:
  patience: 5

# Applied only when the source is `demo`, to keep the run short.
demo:
  model.backbones: [resnet18.a1_in1k, mobilenetv2_100.ra_in1k]
  model.frames.frames: 4
  model.frames.size: 96
  model.lr: 0.01
  trainer.max_epochs: 8
