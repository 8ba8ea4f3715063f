# SAC for the built-in FoodCollector.
behaviors:
  FoodCollector:
    trainer_type: sac
    hyperparameters:
      batch_size: 128
      buffer_size: 50000
      learning_rate: 0.002
      steps_per_update: 10
      tau: 0.05
      init_entcoef: 0.1
    network_settings:
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 40000
    time_horizon: 20
    summary_freq: 5000
