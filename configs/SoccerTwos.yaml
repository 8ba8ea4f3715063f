# Tuned for the built-in SoccerTwos. Self-play's progress shows in its Elo, not in its rewards.
behaviors:
  SoccerTwos:
    trainer_type: poca
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 0.002
      beta: 0.03  # Goals are rare at first, so keep exploring.
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.95
    self_play:
      save_steps: 20000
      team_change: 100000
      swap_steps: 2000
      window: 10
      play_against_latest_model_ratio: 0.3
    max_steps: 600000
    time_horizon: 64
    summary_freq: 60000
