"""Fine-tunes Whisper on a NeMo manifest, on any number of ranks and with no server.

torchrun --nproc-per-node 2 examples/audio/finetune.py train.jsonl
"""

import argparse
import os

import torch
import torch.distributed as dist
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizer

import feedline
from feedline import Pipeline, ops, sources
from feedline.torch import TorchLoader

SECONDS = 30  # Whisper's encoder takes exactly so many.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("manifest")
parser.add_argument("--model", default="openai/whisper-tiny", help="a name or a folder")
parser.add_argument("--language", default="en")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--max-seconds", type=float, default=120, help="in a rank's batch")
parser.add_argument("--learning-rate", type=float, default=1e-5)
parser.add_argument("--output", default="whisper-tuned")
options = parser.parse_args()

if on_gpu := torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
device = "cuda" if on_gpu else "cpu"
dist.init_process_group("nccl" if on_gpu else "gloo")

whisper = WhisperForConditionalGeneration.from_pretrained(options.model, dtype=torch.float32)
whisper.model.encoder.embed_positions.requires_grad_(False)  # They are fixed sinusoids.
model = torch.nn.parallel.DistributedDataParallel(whisper.to(device).train())
optimizer = torch.optim.AdamW(model.parameters(), options.learning_rate)

# As published, the tokenizer leaves out the language and the task, which `generate` begins with.
if dist.get_rank() == 0:
    tokenizer = WhisperTokenizer.from_pretrained(options.model)
    tokenizer.set_prefix_tokens(options.language, "transcribe")
    tokenizer.save_pretrained(options.output)
dist.barrier()

# Cutting a longer utterance would leave words in its text that are never heard.
speech = sources.Filter(sources.AudioManifest(options.manifest), {"duration": {"max": SECONDS}})
pipeline = (
    Pipeline(speech)
    .map(ops.DecodeAudio(16_000), ops.CropAudio(SECONDS, "start"))
    .map(ops.LogMel(preset="whisper", bands=whisper.config.num_mel_bins), ops.SpecAugment())
    .map(ops.Tokenize(options.output, max_length=whisper.config.max_target_positions))
    .shuffle()
    .batch(
        max_seconds=options.max_seconds, group_by="length", collate="pad", pad_value={"text": -100}
    )
)

with TorchLoader(feedline.local(pipeline, workers=1), device) as loader:
    for epoch in range(options.epochs):
        totals = torch.zeros(2, device=device)
        for batch in loader:  # Every rank takes the same number of steps, so none is left waiting.
            # The model puts the start token before the labels itself, to make the decoder's input.
            labels = batch["text"][:, 1:].long()
            is_real = batch.valid.all()  # A rank that is left without a batch gets a filler.
            loss = model(batch["audio"], labels=labels).loss * is_real
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            totals += torch.stack([loss.detach(), is_real])
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {totals[0] / totals[1]:.3f}", flush=True)

if dist.get_rank() == 0:
    whisper.save_pretrained(options.output)
    WhisperFeatureExtractor(whisper.config.num_mel_bins).save_pretrained(options.output)
dist.destroy_process_group()
