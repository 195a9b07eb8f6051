"""Fine-tunes a chat model on packed conversations, with Hugging Face's Trainer and no server.

python examples/language_models/finetune.py conversations.jsonl
"""

import sys

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

import feedline
from feedline import Pipeline, ops, sources
from feedline.torch import TorchLoader, TrainerMixin, padding_free

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class PackedTrainer(TrainerMixin, Trainer):
    def compute_loss(self, model, inputs, *args, **kwargs):
        return super().compute_loss(model, padding_free(inputs), *args, **kwargs)


rows = sources.Packed(
    sources.Jsonl(sys.argv[1]),
    transforms=[ops.Chat(MODEL)],
    length=256,
    documents="whole",
    too_long="cut",
)
pipeline = Pipeline(rows).shuffle().batch(1, last="drop")
arguments = TrainingArguments(
    "checkpoints",
    num_train_epochs=2,
    learning_rate=1e-4,
    logging_strategy="epoch",
    save_strategy="no",
    disable_tqdm=True,
    use_cpu=not torch.cuda.is_available(),
)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
with feedline.local(pipeline, state_dir="feedline-state") as loader:
    PackedTrainer(model, arguments, train_dataset=TorchLoader(loader, arguments.device)).train()
