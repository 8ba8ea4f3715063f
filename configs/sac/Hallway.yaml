# SAC for the built-in Hallway, where the best return is 0.95.
behaviors:
  Hallway:
    trainer_type: sac
    hyperparameters:
      batch_size: 128
      buffer_size: 50000
      learning_rate: 0.002
      steps_per_update: 16
      tau: 0.05
      init_entcoef: 0.05
    network_settings:
      hidden_units: 32
      num_layers: 1
      memory:
        sequence_length: 8
        memory_size: 32
    reward_signals:
      extrinsic:
        gamma: 0.95
    max_steps: 40000
    time_horizon: 32
    summary_freq: 5000
