"""Dask's `bellpull://` scheme. `distributed` finds `Backend` by the package's entry point."""

from bellpull._dask.backend import Backend

__all__ = ["Backend"]
