# Random network distillation on the built-in Pyramids, where the best return is 1.
behaviors:
  Pyramids:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 0.001
      learning_rate_schedule: constant
      beta: 0.01
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic: {}
      rnd:
        strength: 0.3
        learning_rate: 0.0003  # Any faster, and on some seeds the novelty wears off before the last room.
        network_settings: {hidden_units: 64}
    max_steps: 250000
    time_horizon: 128
    summary_freq: 25000
