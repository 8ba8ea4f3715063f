# Tuned for the built-in DungeonEscape, where the group's best return is 1. With `trainer_type: ppo` it is not learnt.
behaviors:
  DungeonEscape:
    trainer_type: poca
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 0.002
      beta: 0.01
    network_settings:
      hidden_units: 32
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 300000
    time_horizon: 32
    summary_freq: 30000
