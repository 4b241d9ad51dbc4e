"""Population search for a hidden layer."""
