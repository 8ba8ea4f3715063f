# Tuned for the built-in 3DBallHard, where the best return is 100.
behaviors:
  3DBallHard:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 3072
      learning_rate: 0.001
      beta: 0.001
      num_epoch: 5
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
    max_steps: 400000
    time_horizon: 256
    summary_freq: 40000
