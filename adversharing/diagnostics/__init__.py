"""Ways to tell whether adaptation worked, with no labels from the domains adapted to."""
