"""Why an agent is not learning: the evidence that a run gathers, and the rules that read it."""
