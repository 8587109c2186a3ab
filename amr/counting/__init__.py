"""Fast forms of word count and `amr count`, which the planner picks."""
