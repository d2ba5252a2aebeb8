version: 3
size: 40
input: 8bit
tile: true
cameras:
  field:
    weight: 1.0
    scene:
      scale:
        probability: 1
        zoom: [0.5, 1.4]
        stretch: 1.1
    labelled_scene:
      probability: 0.6
      scale:
        probability: 1
        zoom: [0.4, 0.8]
      objects:
        fruit:
          probability: 1
          red: -0.2
          blue: 0.3
          contrast: 1.5
          strength: [0.6, 1.3]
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
