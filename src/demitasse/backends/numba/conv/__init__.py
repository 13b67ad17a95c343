"""Convolution of channels-last float32."""
