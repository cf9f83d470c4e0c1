"""Windows in which a person plays a game, or watches a policy play it."""
