"""Made-up related tables and histories, with known structure."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl

from synthgate.data.sequences import positions_of

BANK = {
    "customers": {"key": "customer"},
    "loans": {"key": "loan", "references": {"customers": "customer"}},
}
CLINIC = {
    "patients": {"key": "id"},
    "diagnoses": {"references": {"patients": "id"}, "order": "visit"},
    "drugs": {"references": {"patients": "id"}},
}
SCHOOL = {
    "students": {"key": "student"},
    "courses": {"key": ["subject", "term"], "public": True},
    "exams": {"key": "exam", "references": {"courses": ["subject", "term"]}, "public": True},
    "enrolments": {
        "key": ["student", "subject", "term"],
        "references": {"students": "student", "courses": ["subject", "term"]},
    },
    "results": {
        "references": {"enrolments": ["student", "subject", "term"], "exams": "exam"},
        "order": "day",
    },
}


def bank(people, seed=0):
    """Customers have 0, 1, 2 or 5 loans. A firm borrows more, and a customer's loans are alike."""
    rng = np.random.default_rng(seed)
    is_firm, counts = (
        rng.random(people) < 0.4,
        rng.choice([0, 1, 2, 5], people, p=[0.3, 0.3, 0.3, 0.1]),
    )
    keys, whose = seed * 10**6 + np.arange(people), np.repeat(np.arange(people), counts)
    own = rng.random(people) < 0.5
    customers = {
        "customer": keys,
        "kind": np.where(is_firm, "firm", "person"),
        "age": rng.integers(20, 70, people),
    }
    loans = {
        "loan": seed * 10**6 + np.arange(whose.size),
        "customer": keys[whose],
        "rate": np.where(own[whose] ^ (rng.random(whose.size) < 0.05), "fixed", "variable"),
        "amount": rng.normal(40 + 40 * is_firm[whose], 10).round(1),
    }
    return {"customers": pl.DataFrame(customers), "loans": pl.DataFrame(loans)}


def school(people, seed=0):
    """A result is of an exam of its enrolment's course, and is handed in on or before its day."""
    rng = np.random.default_rng(seed)
    courses = pl.DataFrame({"subject": ["art", "art", "law", "maths"], "term": [1, 2, 1, 2]})
    exams = courses.gather(np.repeat(range(4), 3)).with_columns(
        exam=pl.int_range(100, 112), due=pl.Series([30, 60, 90] * 4) + pl.int_range(12) // 3 * 5
    )
    is_keen = rng.random(people) < 0.5
    students = pl.DataFrame({"student": np.arange(people), "keen": is_keen})
    taken = [rng.choice(4, count, replace=False) for count in rng.integers(1, 3, people)]
    whose = np.repeat(np.arange(people), [len(each) for each in taken])
    passed = rng.random(whose.size) < 0.4 + 0.5 * is_keen[whose]
    enrolments = courses.gather(np.concatenate(taken)).select(
        pl.Series("student", whose), pl.all(), pl.Series("passed", passed)
    )
    counts = np.where(passed, 3, rng.integers(0, 3, whose.size))
    which = np.repeat(np.arange(whose.size), counts)
    sat = exams.gather(3 * np.concatenate(taken)[which] + positions_of(counts))
    results = enrolments.gather(which).select(
        pl.exclude("passed"),
        sat["exam"],
        day=sat["due"] - rng.integers(0, 4, which.size),
        mark=rng.normal(45 + 25 * passed[which], 8).round().astype(int),
    )
    own = {"students": students, "enrolments": enrolments, "results": results}
    return own | {"courses": courses, "exams": exams}


def clinic(people, seed=0):
    """A patient's drug goes with their first diagnosis, and with nothing in their own row."""
    rng, keys = np.random.default_rng(seed), np.arange(people)
    kinds, whose = rng.integers(0, 2, (people, 2)), np.repeat(keys, 2)
    codes = np.array(["asthma", "diabetes"])[kinds.ravel()]
    return {
        "patients": pl.DataFrame({"id": keys, "insured": rng.random(people) < 0.5}),
        "diagnoses": pl.DataFrame({"id": whose, "visit": [2, 1] * people, "code": codes}),
        "drugs": pl.DataFrame({"id": keys, "drug": np.array(["inhaler", "insulin"])[kinds[:, 1]]}),
    }


def visits(people, seed=0):
    """A counter, a running total, a weight that drifts, and no visit after a death."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 7, people)
    whose, place = np.repeat(np.arange(people), counts), positions_of(counts)
    dies = (rng.random(people) < 0.3)[whose] & (place == counts[whose] - 1)
    frame = pl.DataFrame(
        {
            "patient": seed * 10**6 + whose,
            "sex": rng.choice(["F", "M"], people)[whose],
            "visit": place + 1,
            "day": np.where(
                place, rng.integers(20, 60, whose.size), rng.integers(0, 900, whose.size)
            ),
            "paid": rng.integers(10, 90, whose.size),
            "weight": np.where(place, rng.normal(0, 1, whose.size), rng.normal(75, 12, whose.size)),
            "state": np.where(dies, "dead", rng.choice(["well", "ill"], whose.size)),
        }
    )
    totals = frame.with_columns(pl.col("day", "paid", "weight").cum_sum().over("patient"))
    return totals.with_columns(
        pl.col("weight").round(1), day=pl.lit(date(2020, 1, 1)) + pl.duration(days="day")
    )


def readings(people, seed=0):
    """Four for each patient, an hour apart."""
    rng = np.random.default_rng(seed)
    whose, place = np.repeat(np.arange(people), 4), np.tile(range(4), people)
    minutes = rng.integers(0, 500_000, people)[whose] + 60 * place
    return pl.DataFrame(
        {
            "patient": whose,
            "at": [datetime(2024, 1, 1) + timedelta(minutes=int(each)) for each in minutes],
            "pulse": (rng.normal(75, 10, people)[whose] + rng.normal(0, 3, whose.size)).astype(int),
        }
    )


def stores(count=25, days=730, seed=0):
    rng = np.random.default_rng(seed)
    whose, day = np.repeat(np.arange(count), days), np.tile(range(days), count)
    return pl.DataFrame(
        {
            "store": [f"S{each:02}" for each in whose],
            "day": [date(2023, 1, 1) + timedelta(days=int(each)) for each in day],
            "sales": rng.poisson(rng.uniform(50, 300, count)[whose]),
        }
    )


def households(count, seed=0):
    """One head each, and in most a spouse within three years of the head's age."""
    rng, rows = np.random.default_rng(seed), []
    for household, age in enumerate(rng.integers(25, 80, count).tolist()):
        members = [("head", age)] + [("spouse", age + int(rng.integers(-3, 4)))] * (
            rng.random() < 0.7
        )
        members += [("child", int(rng.integers(0, 18))) for _ in range(rng.integers(0, 3))]
        rows += [(household, *members[place]) for place in rng.permutation(len(members))]
    return pl.DataFrame(rows, ["household", "role", "age"], orient="row")


def series(rows, seed=0):
    """Every ten minutes, with a correlation of 0.9 from one reading to the next."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(seed)
    level = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.standard_normal(rows))
    at = [datetime(2024, 1, 1) + timedelta(minutes=10 * row) for row in range(rows)]
    return pl.DataFrame({"at": at, "level": (20 + 5 * level).round(2)})
