"""The keys of a checkpoint's notes: whatever resuming or exporting needs that is not an array, as JSON.

The values of these names are part of the checkpoint format. A reader must do without any note, since older files lack
the newer ones. `training/behavior.py` writes and reads them.
"""

TRAINER = "trainer_type"
PLUGIN = "plugin"  # The file or the module of the user's code that the trainer came from.
FIELDS = "trainer_fields"  # The numbers, flags and words that the algorithm was made with.
SIGNALS = "reward_signals"  # Their sorted names.
LESSONS = "lessons"  # Where the curriculum stands.
POOL = "self_play"  # Ratings and counters. The names of the snapshots' arrays begin with it too.
UNEXPORTABLE = "unexportable"  # Why there is no model.
IMPORTED = "imported"  # The run began with a trained actor and untrained critics.
ON_TARGET = "on_target"  # The mean return with which the behavior stopped training.
UNITY_PACKAGE = "unity_package"  # The version in the game that it last trained on, if that was Unity.
SCORE = "score"  # What made this checkpoint the best.
EPISODE_LENGTH = "episode_length"  # With a `gamma_schedule`, the recent steps and the episodes that ended in them.
SKILL = "skill"  # On the ladder: the score, continued across lessons so that it never falls.
