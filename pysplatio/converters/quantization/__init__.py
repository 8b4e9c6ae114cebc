"""Scalar, quaternion and vector quantizers that several compressed formats share."""
