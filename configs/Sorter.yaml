# Tuned for the built-in Sorter, where the best return is 1.
behaviors:
  Sorter:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 0.001
      beta: 0.01
      num_epoch: 3
    network_settings:
      hidden_units: 64
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 60000
    time_horizon: 8
    summary_freq: 6000
