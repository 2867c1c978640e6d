"""What the API's documents and the console show as an example."""

from typing import Any

# An applicant whom the demo declines.
DEMO_APPLICANT = {
    "income": 42000,
    "debt": 21000,
    "loan_amount": 15000,
    "card_use": 70,
    "late_payments": 1,
    "years_employed": 2,
    "savings": 1500,
    "age": 34,
    "housing": "rent",
    "guarantor": "no",
}

# What a task needs beside the records, for the demo.
DEMO_OPTIONS: dict[str, dict[str, Any]] = {"offers": {"maximise": "loan_amount", "over": {"guarantor": ["no", "yes"]}}}
