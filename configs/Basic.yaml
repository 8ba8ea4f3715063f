# Tuned for the built-in Basic, where the best return is 0.93. The near goal is a trap, hence the high beta.
behaviors:
  Basic:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 1024
      learning_rate: 0.002
      beta: 0.02
      num_epoch: 3
    network_settings:
      hidden_units: 20
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.95
    max_steps: 50000
    time_horizon: 32
    summary_freq: 5000
