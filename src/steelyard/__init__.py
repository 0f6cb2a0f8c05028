"""Steelyard: the validation side of model training.

The public names are in `__init__.pyi`. Each loads at first use, so that importing the package costs almost nothing.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
