# For --env gymnax:Breakout-MinAtar.
behaviors:
  Breakout-MinAtar:
    trainer_type: ppo
    hyperparameters:
      batch_size: 1024
      buffer_size: 8192
      learning_rate: 0.005
      beta_schedule: constant
      beta: 0.01
      num_epoch: 4
      max_grad_norm: 0.5
    network_settings:
      activation: relu
      hidden_units: 64
    max_steps: 3000000
    time_horizon: 128
    summary_freq: 100000
env_settings:
  num_areas: 4
