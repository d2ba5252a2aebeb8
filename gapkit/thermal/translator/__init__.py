"""An unpaired translator from RGB to thermal, and its score."""
