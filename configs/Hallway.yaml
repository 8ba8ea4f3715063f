# Tuned for the built-in Hallway, where the best return is 0.95.
behaviors:
  Hallway:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 0.003
      beta: 0.02
      num_epoch: 3
    network_settings:
      hidden_units: 32
      num_layers: 1
      memory:
        sequence_length: 8
        memory_size: 32
    reward_signals:
      extrinsic:
        gamma: 0.95
    max_steps: 80000
    time_horizon: 32
    summary_freq: 8000
