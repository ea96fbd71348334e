"""The two papers' models, assembled from the public blocks."""
