"""The HTML report: what a run records for it, and the page."""
