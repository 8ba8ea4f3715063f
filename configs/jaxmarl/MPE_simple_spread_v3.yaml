# For --env jaxmarl:MPE_simple_spread_v3.
behaviors:
  agent:
    trainer_type: auto
    max_steps: 1000000
