"""Each paper's presets and recipe, and the three profiles."""
