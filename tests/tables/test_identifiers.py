import polars as pl
import pytest

from synthgate.spec import load_spec
from synthgate.spec.columns import ColumnSpec
from synthgate.tables.identifiers import identifier_columns, identifies_unit, placeholder_kind
from synthgate.tables.types import ColumnType

TEXT, INTEGER = ColumnType("text"), ColumnType("integer", "Int64")


@pytest.mark.parametrize(
    "name",
    [
        *("patient_id", "CustomerID", "customerid", "user", "SSN", "account_no", "Account #"),
        *("email", "E-Mail Address", "patient_nbr", "userId", "member id", "id_customer"),
        *("credit_card_number", "username", "medical_record_number", "hashed_user_id"),
    ],
)
def test_names_of_a_person_or_account_ask_for_a_unit(name):
    assert identifies_unit(name)


@pytest.mark.parametrize(
    "name",
    [
        *("order_id", "id", "paid", "valid", "zip", "user_count", "customer_type", "humid"),
        *("has_email", "email_opt_in", "account_balance", "cost_per_user", "student", "flight"),
        *("patient_age", "number_of_users", "tax", "last_login", "education-num"),
    ],
)
def test_other_names_do_not(name):
    assert not identifies_unit(name)


@pytest.mark.parametrize(
    ("name", "column_type", "kind"),
    [
        ("order_id", INTEGER, "identifier"),
        ("Name", TEXT, "name"),
        ("patient_name", None, "name"),
        ("FirstName", TEXT, "first_name"),
        ("surname", TEXT, "last_name"),
        ("work_email", TEXT, "email"),
        ("phone2", INTEGER, "phone"),
        ("ip_address", TEXT, "ip_address"),
        ("address_line_1", TEXT, "address"),
        ("doctor_notes", TEXT, "text"),
        ("product_name", TEXT, None),
        ("country_name", TEXT, None),
        ("has_phone", TEXT, None),
        ("PhoneService", TEXT, None),
        ("email_opt_in", TEXT, None),
        ("hotel", TEXT, None),
        ("email", ColumnType("boolean", "Boolean"), None),
        ("comments", INTEGER, None),
    ],
)
def test_kind_of_placeholder_by_name(name, column_type, kind):
    assert placeholder_kind(name, column_type, ColumnSpec()) == kind


def test_the_spec_outranks_the_name():
    assert placeholder_kind("name", TEXT, ColumnSpec(placeholder=False)) is None
    assert placeholder_kind("name", TEXT, ColumnSpec(levels=("a", "b"))) is None
    assert placeholder_kind("employer", TEXT, ColumnSpec(placeholder="company")) == "company"


def test_exact_views_leave_out_identifiers_by_name_and_by_value():
    rows = range(200)
    frame = pl.DataFrame(
        {
            "order_id": rows,
            "store_id": [row % 4 for row in rows],
            "user_id": [row % 4 for row in rows],
            "label": [f"x{row}" for row in rows],
            "amount": [row * 1.5 for row in rows],
            "telephone": ["none", "own name"] * 100,
        }
    )
    assert list(identifier_columns(frame, load_spec(None))) == ["order_id", "user_id", "label"]


@pytest.mark.parametrize("name", ["mobile", "fax", "x_id"])
def test_numbers_with_fractions_are_measurements_whatever_their_name(name):
    whole = pl.DataFrame({name: [4155550100.0 + row for row in range(50)] + [None, float("nan")]})
    assert list(identifier_columns(whole, load_spec(None))) == [name]
    assert not identifier_columns(whole / 8, load_spec(None))
    kinds = [
        placeholder_kind(name, ColumnType("float", "Float64", decimals), ColumnSpec())
        for decimals in (0, 3, None)
    ]
    assert kinds[0] in ("phone", "identifier")
    assert kinds[1:] == [None, None]
