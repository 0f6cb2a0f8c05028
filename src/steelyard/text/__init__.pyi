from .api import evaluate as evaluate
from .api import verify as verify
from .encoding import Encoded as Encoded
from .encoding import encode as encode
from .official import task_metrics as task_metrics
