"""The public data that the manual's examples name. docs/reference/example-data.md says where each comes from."""

import re

# The name in an example, and its place in ../shared/data.
DATA = {
    "SST-2": "glue/SST-2",
    "MRPC": "glue/MRPC",
    "STS-B": "glue/STS-B",
    "wiki.test.raw": "wikitext-2-raw/wiki.test.raw",
    "aSAH.csv": "asah/aSAH.csv",
    "arc_easy.jsonl": "arc-easy/arc_easy.jsonl",
    "cnndm/": "cnndm",
    "coco/": "coco",
    "conll2000/": "conll2000",
    "gsm8k/": "gsm8k",
    "imagenet/": "imagenet",
    "inspect-logs/": "inspect-logs",
    "librispeech/": "librispeech",
    "librispeech-outputs/": "librispeech-outputs",
    "trec-eval/": "trec-eval",
    "wmt21/": "wmt21",
    "wnut17/": "wnut17",
}

GGUF = "smollm2-f16.gguf"  # It is converted from the model on the hub.


def convert_gguf(folder):
    from tests.models import gguf_files

    gguf_files.write("HuggingFaceTB/SmolLM2-135M-Instruct", folder / GGUF, pretokenizer="smollm")


def named_in(code):
    return {name: place for name, place in DATA.items() if re.search(rf"(?<![\w/-]){re.escape(name)}", code)}
