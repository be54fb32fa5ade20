# The zoo's own model. docs/motion.md explains each setting, and how the shipped weights are made.
seed_everything: 42
model:
  class_path: zoo.models.motion.Motion
  init_args:
    backbone: mobilenetv2_100.ra_in1k
    init: imagenet
    stages: [3, 4]
    hidden: 64
    dropout: 0.3
    bystanders: 0.5
    lr: 0.01
    weight_decay: 0.015
    calm_weight: 1.3
data:
  batch_size: 128
  val_share: 0.1
  augment: false  # half of the takes are mirrored
  takes: 8
  draws: 4096
trainer:
  max_epochs: 20
  check_val_every_n_epoch: 5  # the validation clips are too few to choose among every epoch

# Applied only when the source is `demo`, to keep the run short.
demo:
  model.looks.sides: [0.24, 0.56]
  model.looks.elsewhere: []
  model.looks.steps: 3
  model.looks.size: 64
  data.takes: 2
  data.draws: 512
  trainer.max_epochs: 5
  trainer.check_val_every_n_epoch: 1
