"""HTML pages that need no other file: their layout and charts, and the page of `daod eval`."""
