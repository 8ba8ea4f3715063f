# SAC for the built-in 3DBall, where the best return is 100.
behaviors:
  3DBall:
    trainer_type: sac
    hyperparameters:
      batch_size: 128
      buffer_size: 100000
      learning_rate: 0.001
      learning_rate_schedule: linear
      steps_per_update: 10
      tau: 0.02
      init_entcoef: 0.2
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
    max_steps: 72000
    time_horizon: 64
    summary_freq: 12000
