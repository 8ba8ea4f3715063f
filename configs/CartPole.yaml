# For the built-in CartPole, where the best return is 500: 64 agents of 128 steps, in 8 minibatches.
behaviors:
  CartPole:
    trainer_type: ppo
    hyperparameters:
      batch_size: 1024
      buffer_size: 8192
      learning_rate: 0.001
      beta: 0.005
    reward_signals:
      extrinsic:
        strength: 0.1
    max_steps: 500000
    time_horizon: 128
    summary_freq: 50000
