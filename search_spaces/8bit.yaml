# For 8- or 16-bit renders. Each top-level name is a family of camera stages that are searched
# together. `[low, high]` bounds the range that a parameter may get, and a single number fixes it.
exposure:
  auto_exposure: {strength: [0, 1], highlight_weight: [0, 1]}
  exposure: {stops: [-3, 3]}
white_balance:
  auto_white_balance: {strength: [0, 1]}
  channel_gains: {red: [0.5, 1.8], blue: [0.5, 1.8]}
colour:
  colour_matrix:
    red_from_green: [-0.3, 0.3]
    red_from_blue: [-0.3, 0.3]
    green_from_red: [-0.3, 0.3]
    green_from_blue: [-0.3, 0.3]
    blue_from_red: [-0.3, 0.3]
    blue_from_green: [-0.3, 0.3]
vignette:
  vignette: {probability: [0.5, 1], corner_stops: [0, 4]}
  uneven_lighting: {right_stops: [-3, 3], down_stops: [-4, 4], patch_stops: [0, 1.5]}
blur:
  blur: {probability: [0, 1], sigma_px: [0, 2.5]}
noise:
  noise: {probability: [0, 1], shot: [0, 0.1], read: [0, 0.01]}
tone:
  tone_curve: {shoulder: [0, 2]}
  brightness: {offset: [-0.25, 0.25], auto: [0, 1]}
  contrast: {gain: [0.4, 2], auto: [0, 1]}
  gamma: {exponent: [0.5, 1.8]}
saturation:
  saturation: {gain: [0, 2.2], auto: [0, 1]}
sharpen:
  unsharp_mask: {probability: [0, 1], amount: [0, 4], sigma_px: [0.4, 2.5], auto: [0, 1]}
jpeg:
  jpeg: {probability: [0, 1], quality: [40, 100]}
