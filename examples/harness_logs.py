"""Make real logs of lm-evaluation-harness without running a model, to try `steelyard compare` on.

    python examples/harness_logs.py gsm8k/example_model_solutions.jsonl.gz logs

GSM8K's authors published four systems' solutions to its 1,319 test problems. The harness scores each system's
solutions here as if a model had just written them, and saves what `--log_samples` would. It needs lm-eval.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from lm_eval import simple_evaluate
from lm_eval.loggers import EvaluationTracker
from lm_eval.models.dummy import DummyLM
from lm_eval.tasks import TaskManager

SYSTEMS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")


class PublishedSolutions(DummyLM):
    """A model that answers each question with one system's published solution."""

    def __init__(self, solutions):
        super().__init__()
        self.solutions = solutions

    def generate_until(self, requests, disable_tqdm=False):
        return [self.solutions[request.doc["question"]] for request in requests]


def gsm8k_task(questions_file):
    final_answer = [{"function": "regex", "regex_pattern": r"A: (.*)$"}, {"function": "take_first"}]
    return {
        "task": "gsm8k",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(questions_file)}, "cache_dir": str(questions_file.parent)},
        "metadata": {"version": 1},
        "test_split": "test",
        "output_type": "generate_until",
        "generation_kwargs": {"until": ["Question:"]},
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "filter_list": [{"name": "none", "filter": final_answer}],
        "metric_list": [
            {"metric": "exact_match", "aggregation": "mean", "higher_is_better": True, "regexes_to_ignore": [","]}
        ],
    }


def main(solutions_file, out):
    with gzip.open(solutions_file, "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    questions = [{"question": row["question"], "answer": row["ground_truth"].rpartition("A: ")[2]} for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        questions_file = Path(folder, "questions.jsonl")
        questions_file.write_text("\n".join(map(json.dumps, questions)))
        for system in SYSTEMS:
            model = PublishedSolutions({row["question"]: row[system]["solution"] for row in rows})
            tracker = EvaluationTracker(output_path=str(Path(out, system)))
            results = simple_evaluate(
                model,
                model_args=f"pretrained={system}",  # the name that the log gives the model
                tasks=[gsm8k_task(questions_file)],
                task_manager=TaskManager(include_defaults=False),
                evaluation_tracker=tracker,
            )
            samples = results.pop("samples")
            tracker.save_results_aggregated(results=results, samples=samples)
            tracker.save_results_samples(task_name="gsm8k", samples=samples["gsm8k"])


if __name__ == "__main__":
    main(*sys.argv[1:])
