"""The HTML report, made from a run's folder alone."""
