"""Results to model cards."""
