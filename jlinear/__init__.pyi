from ._core.status import FitWarning as FitWarning
from ._core.status import Status as Status
