"""The compiled loops over rows. A rule is passed to them as a formula object."""
