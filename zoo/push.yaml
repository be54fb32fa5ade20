# Push detection. docs/push.md explains each setting, and what the paper leaves open.
seed_everything: 42
model:
  class_path: zoo.models.push.Push
  init_args:
    variant: motion
    trees: 100
    tracking:
      tracker: bytetrack
data:
  test_share: 0.1
  val_share: 0.1
trainer:
  max_epochs: 1  # a forest is grown in one pass
  num_sanity_val_steps: 0
