"""Training the networks. Nothing that corrects a study imports this."""
