import numpy as np

from helpers import make_rows
from pipeline.data.cleaning import Cleaner
from pipeline.features.batch_summary import BatchSummary


def summarize_rows(values, batch, longest, indices):
    rows = make_rows(np.array(values, float), batch=list(batch))
    return BatchSummary(rows.tags, rows.tags, longest).transform(Cleaner(None).fit(rows).transform(rows), indices)


def test_a_row_gets_the_start_sum_extremes_and_duration_of_its_batch_so_far():
    summary = summarize_rows([3, 4, 2, 5, 4, 2, 3, 5, 2, 4], "aaaaabbbbb", 300, np.array([7, 2, 5]))
    assert summary.tolist() == [[2, 60 * 8, 2, 5, 120], [3, 60 * 6, 2, 4, 120], [2, 0, 2, 2, 0]]


def test_an_overlong_batch_is_summarised_over_the_lookback():
    assert summarize_rows(range(10), "a" * 10, 40, np.array([9])).tolist() == [[7, 60 * 17, 7, 9, 120]]
