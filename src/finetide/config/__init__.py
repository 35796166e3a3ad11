"""One model of the settings, for YAML files, `--set`, Python and Prefect's run form."""

from finetide.config.loading import load_config
from finetide.config.sections import Config

__all__ = ["Config", "load_config"]
