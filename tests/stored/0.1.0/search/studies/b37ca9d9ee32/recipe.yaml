version: 1
size: 64
input: 8bit
cameras:
  fx:
    weight: 1.0
    stages:
      auto_exposure:
        probability: 1.0
        strength: [0.0673, 0.128]
        highlight_weight: [0.448, 0.54]
      exposure:
        probability: 1.0
        stops: [-0.0449, 0.54]
      tone_curve:
        probability: 1.0
        shoulder: [0.172, 0.342]
      brightness:
        probability: 1.0
        offset: [-0.0164, 0.0791]
        auto: 0.157
      contrast:
        probability: 1.0
        gain: [0.858, 1.171]
        auto: [0.0008, 0.185]
      gamma:
        probability: 1.0
        exponent: [0.722, 1.009]
