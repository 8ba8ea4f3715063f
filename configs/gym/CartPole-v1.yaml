# For --env gym:CartPole-v1, where the best return is 500.
behaviors:
  CartPole-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 0.001
      beta: 0.001
      num_epoch: 10
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        strength: 0.1
    max_steps: 120000
    time_horizon: 128
    summary_freq: 10000
env_settings:
  num_areas: 8
