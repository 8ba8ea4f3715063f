# Tuned for the built-in WallJump, where the best return is 1. Without the lessons it is not learnt.
behaviors:
  WallJump:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 0.002
      beta: 0.005
    network_settings:
      hidden_units: 32
    reward_signals:
      extrinsic:
        gamma: 0.95
    max_steps: 200000
    time_horizon: 64
    summary_freq: 20000
environment_parameters:
  wall_height:
    curriculum:
      - name: Low
        value: {sampler_type: uniform, sampler_parameters: {min_value: 0, max_value: 3}}
        completion_criteria: {behavior: WallJump, measure: reward, threshold: 0.9, min_lesson_length: 100}
      - name: Middle
        value: {sampler_type: uniform, sampler_parameters: {min_value: 2, max_value: 7}}
        completion_criteria: {behavior: WallJump, measure: reward, threshold: 0.9, min_lesson_length: 100}
      - name: Full
        value: 10
