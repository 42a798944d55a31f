"""What is done to data before a policy sees it. These are saved with a policy."""

from jaxrl.preprocessors.select import SelectColumns
from jaxrl.preprocessors.standardize import Standardize

__all__ = ["SelectColumns", "Standardize"]
