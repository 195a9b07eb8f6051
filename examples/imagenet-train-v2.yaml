# The data side of the recipe behind torchvision's IMAGENET1K_V2 weights, less repeated augmentation.
source: {type: image_folder, path: imagenet/train}
transforms:
  - {op: decode}
  - {op: random_resized_crop, size: 176}
  - {op: random_horizontal_flip}
  - {op: trivial_augment_wide, interpolation: bilinear}
  - {op: to_tensor}
  - {op: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  - {op: random_erasing, p: 0.1}
batch: {size: 128, mix: {mixup_alpha: 0.2, cutmix_alpha: 1.0}}
shuffle: true
