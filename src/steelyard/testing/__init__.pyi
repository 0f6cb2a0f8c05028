from .metrics import check_metric as check_metric
from .parity import assert_parity as assert_parity
