"""Downloads a model from the Hugging Face hub into its cache, and prints the folder. On failure it prints the cause."""

# mypy: disable-error-code="import-not-found"

import sys

from huggingface_hub import errors, snapshot_download

FILES = ["*.json", "model*.safetensors", "*.jinja", "tokenizer.model", "merges.txt"]

try:
    print(snapshot_download(sys.argv[1], allow_patterns=FILES, ignore_patterns="*/*"), end="")
    sys.exit(0)
except errors.GatedRepoError:
    print("that model is gated. Accept its terms on the hub, and set HF_TOKEN or run `hf auth login`", end="")
except errors.RepositoryNotFoundError:
    print("the hub has no such model. If it is private, set HF_TOKEN or run `hf auth login`", end="")
except errors.LocalEntryNotFoundError:
    print("the hub cannot be reached or does not give out that model, and its cache lacks it", end="")
except Exception as error:
    print("the download failed:", str(error).strip().partition("\n")[0], end="")
sys.exit(1)
