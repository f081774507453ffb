"""Records the configurations that reach training."""

from boostproper.training.session import TrainingSession


def record_training_configs(monkeypatch):
    """Return a list that receives the `TrainingConfig` of each session. Rows are sampled at any row count."""
    configs = []
    initialize = TrainingSession.__init__

    def initialize_and_record(session, config, *arguments, **options):
        configs.append(config)
        initialize(session, config, *arguments, **options)

    monkeypatch.setattr(TrainingSession, "__init__", initialize_and_record)
    monkeypatch.setattr("boostproper.training.row_sampling.support.MIN_ROW_COUNT", 0)
    return configs
