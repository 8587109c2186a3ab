"""Sources, on the loop: they turn items, paths and URLs into parts for the engine."""
