# GAIL on the built-in Pyramids, where the best return is 1. docs/imitation.md shows how to record Pyramids.demo.
behaviors:
  Pyramids:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 0.001
      learning_rate_schedule: constant
      beta: 0.01
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic: {}
      gail:
        demo_path: Pyramids.demo
        strength: 0.02  # It pays for every step, so much more would make dawdling worth more than the pyramid.
        gamma: 0.9
        learning_rate: 0.01
        use_actions: true
        network_settings: {hidden_units: 64}
    max_steps: 250000
    time_horizon: 128
    summary_freq: 25000
