# Tuned for the built-in FoodCollector.
behaviors:
  FoodCollector:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 0.003
      beta: 0.001
      num_epoch: 4
    network_settings:
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 200000
    time_horizon: 40
    summary_freq: 20000
