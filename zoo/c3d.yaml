# The Int.2D-3D-CNN paper's 3D baseline. See docs/int2d3d.md.
seed_everything: 42
model:
  class_path: zoo.models.c3d.C3D
  init_args:
    lr: 0.0001
    frames:
      frames: 16
      size: 112
data:
  batch_size: 4
  test_share: 0.2
  val_share: 0.1
trainer:
  max_epochs: 500
early_stopping:
  patience: 10

# Applied only when the source is `demo`, to keep the run short.
demo:
  model.frames.frames: 4
  model.frames.size: 32
  data.batch_size: 16
  trainer.max_epochs: 5
