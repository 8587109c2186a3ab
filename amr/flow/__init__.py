"""The public verbs, and the planner that turns them into stages for the engine."""
