# Tuned for the built-in GridWorld, where the best return is about 0.97.
behaviors:
  GridWorld:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 0.002
      beta: 0.02
      num_epoch: 3
    network_settings:
      hidden_units: 32
      num_layers: 1
      vis_encode_type: simple
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 150000
    time_horizon: 30
    summary_freq: 15000
