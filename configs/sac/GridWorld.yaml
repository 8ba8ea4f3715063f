# SAC for the built-in GridWorld, where the best return is about 0.97.
behaviors:
  GridWorld:
    trainer_type: sac
    hyperparameters:
      batch_size: 64
      buffer_size: 50000
      buffer_init_steps: 1000
      learning_rate: 0.002
      steps_per_update: 12
      tau: 0.05
      init_entcoef: 0.05
    network_settings:
      hidden_units: 32
      num_layers: 1
      vis_encode_type: simple
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 60000
    time_horizon: 10
    summary_freq: 6000
