source: {type: image_folder, path: imagenet/val}
transforms:
  - {op: decode}
  - {op: resize, size: 256}
  - {op: center_crop, size: 224}
  - {op: to_tensor}
  - {op: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
batch: {size: 100}
