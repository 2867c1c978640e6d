"""Synthetic loan applicants."""

import numpy as np
import polars as pl

from onnxplain.engine.arrays import Bools

_NO_JOB = -1  # the special value of `years_employed`


def draw_applicants(count: int) -> tuple[pl.DataFrame, Bools]:
    """Return applicants whose features hang together through a hidden steadiness, and who of them defaulted."""
    random = np.random.default_rng(7)
    steadiness = random.normal(size=count)
    age = random.integers(21, 71, count)
    income = (45_000 * random.lognormal(0.15 * steadiness + (age - 40) / 150, 0.35)).round(-2)
    debt = (income * random.gamma(2.2, 0.14 * np.exp(-0.2 * steadiness))).round(-2)
    loan_amount = (income * random.uniform(0.05, 0.5, count)).round(-2).clip(min=1_000)
    card_use = (100 * random.beta(2, 3 * np.exp(0.35 * steadiness))).round()
    late_payments = random.poisson(0.45 * np.exp(-0.6 * steadiness))
    years_employed = ((age - 19) * random.beta(1.2, 3, count)).astype(int)
    savings = (income * random.lognormal(-2.4 + 0.4 * steadiness, 0.9)).round(-2)
    housing = np.array(["rent", "mortgage", "own"])[np.digitize(age / 25 + random.normal(size=count), [1.6, 2.8])]
    guarantor = np.where(random.random(count) < 0.15, "yes", "no")
    log_odds = (
        -2.6
        + 2.0 * debt / income
        + 2.2 * loan_amount / income
        + 2.4 * (card_use / 100) ** 2 * (1 + 0.4 * (late_payments > 0))
        + 0.7 * np.sqrt(late_payments)
        - 0.35 * np.log1p(years_employed)
        - 0.3 * np.log1p(savings / 1_000)
        + 0.3 * (housing == "rent")
        - 0.8 * (guarantor == "yes")
    )
    defaulted = random.logistic(size=count) < log_odds
    has_no_job = (years_employed == 0) & (random.random(count) < 0.3)
    applicants = pl.DataFrame(
        {
            "income": income.astype(int),
            "debt": debt.astype(int),
            "debt_ratio": debt / income,
            "loan_amount": loan_amount.astype(int),
            "card_use": card_use.astype(int),
            "late_payments": late_payments,
            "years_employed": np.where(has_no_job, _NO_JOB, years_employed),
            "savings": savings.astype(int),
            "age": age,
            "housing": housing,
            "guarantor": guarantor,
        }
    )
    return applicants, defaulted
