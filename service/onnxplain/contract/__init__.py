"""The types of requests, results and specs: the published contract."""
