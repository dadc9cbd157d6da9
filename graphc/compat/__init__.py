"""Runs programs that were written for Theano. The only public name is `install`."""

from graphc.compat.importer import install

__all__ = ["install"]
