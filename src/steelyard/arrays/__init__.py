"""The only code that tells one array framework from another."""

from steelyard.arrays.frameworks import (
    Array,
    axis_labels,
    dtype_named,
    framework_of,
    from_numpy,
    has_rows,
    is_array,
    is_float,
    like,
    table_columns,
    to_numpy,
    widen,
)

__all__ = [
    "Array",
    "axis_labels",
    "dtype_named",
    "framework_of",
    "from_numpy",
    "has_rows",
    "is_array",
    "is_float",
    "like",
    "table_columns",
    "to_numpy",
    "widen",
]
