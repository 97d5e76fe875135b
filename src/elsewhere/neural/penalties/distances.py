from elsewhere.neural.penalties.moments import VARIANCE_FLOOR as VARIANCE_FLOOR
from elsewhere.neural.penalties.moments import standardise as standardise
