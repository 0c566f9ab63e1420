"""Respiratory motion correction and denoising for low-dose gated PET."""

__version__ = "0.1.0"
