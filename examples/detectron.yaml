# Detectron's loader, with multi-scale training.
source: {type: coco, path: coco/train2017, annotations: coco/annotations/instances_train2017.json, masks: true, skip_empty: true}
transforms:
  - {op: decode, mode: bgr}
  - {op: random_shortest_size, min_size: [640, 672, 704, 736, 768, 800], max_size: 1333, antialias: false, rounding: nearest}
  - {op: random_horizontal_flip}
  - {op: image_info}
  - {op: convert_boxes, format: xyxy_inclusive}
  - {op: normalize, mean: [102.9801, 115.9465, 122.7717], std: 1}
  - {op: hwc_to_chw}
batch: {size: 2, collate: pad, pad_to_multiple: 32, group_by: aspect}
shuffle: true
