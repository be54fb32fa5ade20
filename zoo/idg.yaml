# IDG-ViolenceNet with the paper's settings. docs/idg.md explains each, and what the paper leaves open.
seed_everything: 42
model:
  class_path: zoo.models.idg.IDG
  init_args:
    variant: attention
    init: [kinetics400, imagenet]
    freeze: none
    lr: 0.001
    sampling:
      rate: 8
    tracking:
      nms: 0.3
      iou: 0.5
      max_lost: 10
    crop:
      frames: 8
      size: 112
    graph:
      span: 2
      radius: 0.3
data:
  batch_size: 16
trainer:
  max_epochs: 50
early_stopping:
  patience: 5

# Applied only when the source is `demo`, so that a first run takes about a minute and downloads nothing.
demo:
  model.init: random
  model.crop.size: 32
  model.crop.frames: 4
  trainer.max_epochs: 8
