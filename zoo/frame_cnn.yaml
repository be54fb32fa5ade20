# The Int.2D-3D-CNN paper's frame baseline. See docs/int2d3d.md.
seed_everything: 42
model:
  class_path: zoo.models.frame_cnn.FrameCNN
  init_args:
    backbone: mobilenetv2_100.ra_in1k
    init: imagenet
    freeze: false
    lr: 0.001
    frames:
      frames: 16
      size: 224
data:
  batch_size: 4
  test_share: 0.2
  val_share: 0.1
trainer:
  max_epochs: 500
early_stopping:
  patience: 5

# Applied only when the source is `demo`, to keep the run short.
demo:
  model.frames.frames: 4
  model.frames.size: 96
  trainer.max_epochs: 5
