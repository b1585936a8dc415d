from synthgate.data.measurement_units import *  # noqa: F403
