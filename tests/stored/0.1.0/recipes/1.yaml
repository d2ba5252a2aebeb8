version: 1
size: 32
input: 8bit
cameras:
  field:
    weight: 1.0
    stages:
      exposure:
        probability: 1
        stops: [0.3, 0.9]
      channel_gains:
        probability: 1
        red: [1.0, 1.2]
        blue: 0.9
      vignette:
        probability: 1
        corner_stops: [0.2, 0.8]
      blur:
        probability: 0.5
        sigma_px: [0.4, 0.9]
      noise:
        probability: 1
        shot: [0.01, 0.03]
      contrast:
        probability: 1
        gain: [0.8, 1.2]
        auto: 0.3
