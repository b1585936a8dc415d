from synthgate.data.binning import *  # noqa: F403
