# lightning.pytorch==2.6.6
seed_everything: 42
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  fast_dev_run: false
  max_epochs: 3
  max_steps: -1
  overfit_batches: 0.0
  check_val_every_n_epoch: 1
  enable_model_summary: false
  accumulate_grad_batches: 1
  inference_mode: true
  use_distributed_sampler: true
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
model:
  class_path: zoo.models.motion.Motion
  init_args:
    backbone: test_resnet.r160_in1k
    init: random
    stages:
    - 0
    - 1
    hidden: 8
    dropout: 0.3
    bystanders: 0.5
    lr: 0.01
    weight_decay: 0.015
    calm_weight: 1.3
    sampling:
      rate: 10.0
      max_side: 960
      whole: 2.5
      window: 2.0
      stride: 1.0
    looks:
      sides:
      - 0.36
      - 0.56
      elsewhere:
      - 0.21
      steps: 2
      size: 32
      steady: true
data:
  source:
  - /tmp/format-1/format-1-videos/clips/clips.csv
  detector: yolo11n-pose.pt
  pose: yolo11n-pose.pt
  batch_size: 8
  split: leak-free
  val_share: 0.2
  test_share: 0.2
  split_seed: 42
  folds: 5
  augment: false
  takes: 1
  draws: 64
  skip_unreadable: false
overwrite: false
early_stopping:
  patience: 5
  min_delta: 0.0
