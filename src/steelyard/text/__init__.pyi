from .encoding import Encoded as Encoded
from .encoding import encode as encode
from .runner import evaluate as evaluate
from .scoring import task_metrics as task_metrics
from .verification import verify as verify
