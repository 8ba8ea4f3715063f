# Tuned for the built-in 3DBall, where the best return is 100.
behaviors:
  3DBall:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 3072
      learning_rate: 0.0006
      beta: 0.001
      lambd: 0.98
      num_epoch: 5
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
    max_steps: 192000
    time_horizon: 256
    summary_freq: 24000
