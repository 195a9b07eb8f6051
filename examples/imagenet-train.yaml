# torchvision's first ImageNet recipe.
source: {type: image_folder, path: imagenet/train}
transforms:
  - {op: decode}
  - {op: random_resized_crop, size: 224}
  - {op: random_horizontal_flip}
  - {op: to_tensor}
  - {op: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
batch: {size: 32}
shuffle: true
