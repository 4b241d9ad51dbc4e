"""Minibatch training of a hidden layer by Adam, in float32."""
