# Image and caption pairs from WebDataset shards, with OpenCLIP's training recipe.
# clip/tokenizer.json is the tokenizer of the model that you train.
source:
  type: webdataset
  path: "captions/{00000..00003}.tar"
  fields: [image, text]
transforms:
  - {op: decode}
  - {op: random_resized_crop, size: 224, scale: [0.9, 1.0], interpolation: bicubic}
  - {op: to_tensor}
  - op: normalize
    mean: [0.48145466, 0.4578275, 0.40821073]
    std: [0.26862954, 0.26130258, 0.27577711]
  - {op: tokenize, tokenizer: clip/tokenizer.json, max_length: 77, pad_token: <|endoftext|>}
batch: {size: 256, last: drop}
shuffle: true
on_error: skip
