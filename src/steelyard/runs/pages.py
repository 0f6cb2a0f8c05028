"""The page of a result."""

from __future__ import annotations

from steelyard.render.page import render_page

__all__ = ["render_page"]
