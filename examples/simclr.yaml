# Two views of one decode. For DINO's local crops, add more views with a smaller size and scale.
source: {type: image_folder, path: imagenet/train}
transforms:
  - {op: decode}
  - op: views
    views:
      view1: &view
        - {op: random_resized_crop, size: 224, interpolation: bicubic}
        - {op: random_horizontal_flip}
        - op: random_apply
          p: 0.8
          transforms: [{op: color_jitter, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}]
        - {op: random_grayscale, p: 0.2}
        - {op: random_apply, p: 0.5, transforms: [{op: gaussian_blur, kernel_size: 23}]}
        - {op: to_tensor}
      view2: *view
batch: {size: 128}
shuffle: true
