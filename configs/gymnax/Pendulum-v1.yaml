# For --env gymnax:Pendulum-v1, where good play averages about -150.
behaviors:
  Pendulum-v1:
    trainer_type: auto
    max_steps: 40000
