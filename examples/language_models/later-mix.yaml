source:
  type: mix
  names: [code, books, web]
  weights: [20, 30, 50]
  samples: 1000000
  sources:
    - &code
      type: packed
      source: {type: jsonl, path: code.jsonl}
      tokenizer: gpt2/tokenizer.json
      length: 128
      eos_token: <|endoftext|>
    - {<<: *code, source: {type: jsonl, path: books.jsonl}}
    - {<<: *code, source: {type: jsonl, path: openwebtext}}
batch: {size: 4, last: drop}
shuffle: true
