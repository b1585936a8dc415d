import numpy as np

import synthgate as sg


def test_w1_of_a_shift_is_covered_where_a_gap_parts_two_modes():
    """A pure shift moves every quantile by itself, so that is the distance."""
    rng, shift, held = np.random.default_rng(0), 0.25, []

    def modes(rows):
        z = rng.normal(size=rows)
        return 0.4 * z + np.tanh(6 * (z - 0.5))

    for trial in range(300):
        found = sg.measure_fidelity(modes(6_000), modes(3_000) + shift, "w1", seed=trial)["w1"]
        held.append(found.interval[1] >= shift)
    assert np.mean(held) >= 0.95
