# SAC for the built-in Basic, where the best return is 0.93. The warm-up finds the far goal.
behaviors:
  Basic:
    trainer_type: sac
    hyperparameters:
      batch_size: 64
      buffer_size: 50000
      buffer_init_steps: 4000
      learning_rate: 0.002
      steps_per_update: 8
      tau: 0.05
      init_entcoef: 0.02
    network_settings:
      hidden_units: 20
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.95
    max_steps: 24000
    time_horizon: 10
    summary_freq: 4000
env_settings:
  num_areas: 16
