source: {type: coco, path: coco/train2017, annotations: coco/annotations/instances_train2017.json, masks: true, crowd: false}
transforms:
  - {op: decode}
  - {op: scale_jitter, target_size: 1024, scale_range: [0.1, 2.0]}
  - {op: random_crop, size: 1024, pad_if_needed: true, fill: [123, 117, 104]}
  - {op: random_horizontal_flip}
  - {op: to_tensor}
batch: {size: 2, collate: pad}
shuffle: true
