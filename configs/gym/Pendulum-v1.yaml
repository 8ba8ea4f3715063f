# For --env gym:Pendulum-v1, where good play averages about -150.
behaviors:
  Pendulum-v1:
    trainer_type: sac
    hyperparameters:
      batch_size: 256
      learning_rate: 0.002
      buffer_init_steps: 1000
      steps_per_update: 3
      tau: 0.02
      init_entcoef: 0.2
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.98
    max_steps: 30000
    time_horizon: 8
    summary_freq: 4000
env_settings:
  num_areas: 4
