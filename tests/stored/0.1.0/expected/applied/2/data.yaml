train: "images"
val: "images"  # point this at real images
names: ["fruit"]
