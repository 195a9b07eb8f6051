# COCO as torchvision's Mask R-CNN takes it: lists, in 0..1. The model normalises and pads.
source:
  type: coco
  path: coco/train2017
  annotations: coco/annotations/instances_train2017.json
  masks: true
  crowd: false
  skip_empty: true
transforms:
  - {op: decode}
  - {op: resize, size: 800, max_size: 1333}
  - {op: random_horizontal_flip}
  - {op: to_tensor}
batch: {size: 2, collate: list, group_by: aspect}
shuffle: true
