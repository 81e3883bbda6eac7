"""Fused attention: the scores never leave the registers of the wave that computes them."""

from .emitter import AmdAttentionEmitter

__all__ = ["AmdAttentionEmitter"]
