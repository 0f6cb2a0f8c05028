from .encoding import Encoded as Encoded
from .encoding import encode as encode
from .evaluation import evaluate as evaluate
from .official import task_metrics as task_metrics
from .verification import verify as verify
