"""One small table, as clean text and as values."""

from datetime import date

import polars as pl

CLEAN = "name,amount,day\nJosé,1234.5,2030-03-04\nAnn Lee,-2.25,2030-11-23\n"
TABLE = pl.DataFrame(
    {
        "name": ["José", "Ann Lee"],
        "amount": [1234.5, -2.25],
        "day": [date(2030, 3, 4), date(2030, 11, 23)],
    }
)
