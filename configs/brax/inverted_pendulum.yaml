# For --env brax:inverted_pendulum, where the best return is 1,000.
behaviors:
  inverted_pendulum:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 0.001
      num_epoch: 5
      scale_returns: true
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 300000
    summary_freq: 30000
env_settings:
  num_areas: 2
