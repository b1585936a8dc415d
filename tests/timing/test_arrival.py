import json
import math

import numpy as np
import polars as pl
import pytest

from synthgate.errors import InputError
from synthgate.jsonable import as_json
from synthgate.spec import load_spec
from synthgate.timing.arrival import arrival_along
from synthgate.timing.time_base import align_timepath_for_uncertainty, time_base


def test_with_one_speed_the_forms_agree():
    ell = np.linspace(0, 1000, 11)
    arrival = arrival_along(ell, 1.4 + 1e-4 * ell, 3e8)
    assert arrival.form1.value == pytest.approx(1450 / 3e8, rel=1e-14)
    assert arrival.form2.value == pytest.approx(1450 / 3e8, rel=1e-14)
    assert arrival.delta_form.value == 0


@pytest.mark.parametrize("samples", [5, 50, 5000])
def test_a_rising_speed_matches_the_closed_form_within_the_quadrature_error(samples):
    ell = 100 * np.linspace(0, 1, samples) ** 1.2
    arrival = arrival_along(ell, 1.5, 300 + 2 * ell)
    form1, form2 = 1.5 * 100 / 400, 1.5 / 2 * math.log(500 / 300)
    assert arrival.form1.value == pytest.approx(form1, rel=1e-12)
    error = abs(arrival.form2.value - form2)
    assert error <= arrival.quadrature_error <= 4 * error
    assert abs(arrival.delta_form.value - (form2 - form1)) <= arrival.delta_form.U


def test_a_repeated_distance_is_a_boundary_between_layers():
    arrival = arrival_along([0, 2, 2, 5], [1, 1, 2, 2], [10, 10, 20, 20])
    assert arrival.form2.value == pytest.approx(2 / 10 + 6 / 20)
    assert arrival.form1.value == pytest.approx(8 / 16)
    assert arrival.quadrature_error == 0


def test_units_are_converted_and_logged():
    arrival = arrival_along([0, 3], 1.0, 3.6, "km", "km/h")
    assert arrival.form2.value == pytest.approx(3000)
    assert arrival.conversions == ("ell: km to m", "c_ref: km/h to m/s")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (([0, 2, 1], 1, 1), "rising order"),
        (([0], 1, 1), "two or more"),
        (([0, 1, 2], [1, 1], 1), "n_eff has 2 values"),
        (([0, 1], 1, 0), "c_ref must be positive"),
        (([0, 1], [1, math.nan], 1), "n_eff"),
        (([0, 1], 1, 1, "s"), "ell is in s"),
    ],
)
def test_a_bad_path_is_refused_by_name(path, message):
    with pytest.raises(InputError, match=message):
        arrival_along(*path)


def test_the_uncertainty_of_arrival_is_s40e_5():
    table = pl.DataFrame({"speed": [1.0, 1.0, 3.0, 3.0]})
    ref = {"offset": 0, "skew": 0, "J": 0.3, "ell": [0, 1, 1, 2], "n_eff": 1, "c_ref": "speed"}
    base = align_timepath_for_uncertainty(table, ref)
    assert (base.T_arr_form1, base.T_arr_form2, base.delta_form) == pytest.approx((1, 4 / 3, 1 / 3))
    assert base.u_T_arr == pytest.approx(math.sqrt(0.3**2 / 3 + (1 / 3) ** 2 / 3))


def test_a_spec_gives_its_time_base_from_a_calibration_file(tmp_path):
    pairs = "".join(f"{s},{1_798_761_600_000_000_001 + s * 1_000_000_005}\n" for s in range(20))
    (tmp_path / "clock.csv").write_text("tau_mono,ts\n" + pairs)
    (tmp_path / "spec.toml").write_text(
        '[time.clock]\nfile = "clock.csv"\n[time.path]\nell = [0, 6]\nn_eff = 1\nc_ref = 3\n'
    )
    base = time_base(load_spec(tmp_path / "spec.toml"))
    assert base.skew == pytest.approx(5e-9)
    assert base.T_arr_form2 == 2
    assert json.loads(as_json(base))["clock"]["offset_ns"] == 1_798_761_600_000_000_001
    assert time_base(load_spec(None)) is None


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"J_max": 1}, r"add \[time.clock\]"),
        ({"clock": {"offset": 1}}, "either file"),
        ({"zone": "Mars/Olympus"}, "not a time zone"),
    ],
)
def test_an_incomplete_spec_is_refused(section, message):
    with pytest.raises(InputError, match=message):
        load_spec({"time": section})
