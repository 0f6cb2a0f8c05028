"""Checks for users' own test suites. The names are in `__init__.pyi`, and each loads at first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
