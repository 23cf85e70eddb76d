"""A table of predictions as CSV. `DataFrame.to_csv` takes seconds for a year, since it formats numbers in Python."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.arrays import Array

SIGNIFICANT_DIGITS = 9
MAX_DECIMALS = 300  # numerical: a higher power of ten would overflow


def format_csv(table: pd.DataFrame) -> bytes:
    """Return `table` without its index. NaN is an empty cell, and text is quoted only where it must be.

    Example:
        >>> format_csv(pd.DataFrame({"value": [2 / 3, np.nan], "reason": ["", "a, b"]}))
        b'value,reason\\n0.666666667,\\n,"a, b"\\n'
    """
    columns = [_format_column(column) for _, column in table.items()]
    lines = pc.binary_join_element_wise(*columns, pa.scalar(",", pa.large_string()), null_handling="replace")
    return "\n".join([",".join(map(_quote_text, table.columns)), *lines.to_pylist(), ""]).encode()


def _format_column(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "f":
        return pa.array(_round_to_digits(column.to_numpy()), from_pandas=True).cast(pa.large_string())
    if column.dtype.kind == "M":
        return pa.array(column.astype("str"), pa.large_string())
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return pa.array([_quote_text(str(value)) for value in distinct], pa.large_string()).take(codes)


def _round_to_digits(values: Array) -> Array:
    """Powers of ten above one are exact, so the shortest text of each result has at most `SIGNIFICANT_DIGITS`."""
    exponents = np.floor(np.log10(np.abs(values), where=np.isfinite(values) & (values != 0), out=np.zeros(len(values))))
    decimals = np.minimum(SIGNIFICANT_DIGITS - 1 - exponents, MAX_DECIMALS)
    multiplier, divisor = 10 ** np.maximum(decimals, 0), 10 ** np.maximum(-decimals, 0)
    return np.round(values * multiplier / divisor) * divisor / multiplier


def _quote_text(text: str) -> str:
    csv.writer(buffer := io.StringIO()).writerow([text, ""])
    return buffer.getvalue().removesuffix(",\r\n")
