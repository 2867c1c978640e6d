from onnxplain.present.language import language
from onnxplain.summaries.intervals import share_interval


def test_the_interval_of_all_or_none_ends_at_exactly_100_or_0_percent():
    percent = language("en").percent
    for rows in range(1, 500):
        assert (percent(share_interval(0, rows)[0]), percent(share_interval(rows, rows)[1])) == ("0%", "100%")
