"""Fused attention: the scores never leave the registers of the wave that computes them."""

from .emitter import AttentionEmitter

__all__ = ["AttentionEmitter"]
