source:
  type: mix
  names: [web, books]
  weights: [90, 10]
  samples: 1000000
  sources:
    - &web
      type: packed
      source: {type: jsonl, path: openwebtext}
      tokenizer: gpt2/tokenizer.json
      length: 128
      eos_token: <|endoftext|>
    - {<<: *web, source: {type: jsonl, path: books.jsonl}}
batch: {size: 4, last: drop}
shuffle: true
