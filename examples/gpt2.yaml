# GPT-2 pretraining rows, from JSON Lines with a `text` key.
source:
  type: packed
  source: {type: jsonl, path: openwebtext}
  tokenizer: gpt2/tokenizer.json    # or openai-community/gpt2, on a server with --allow-hub
  length: 1024
  eos_token: <|endoftext|>
transforms:
  - {op: cast, field: input_ids, dtype: int64}    # PyTorch's losses want it
batch: {size: 16, last: drop}
shuffle: true
