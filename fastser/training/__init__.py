"""Training of the networks, and prediction with them."""
