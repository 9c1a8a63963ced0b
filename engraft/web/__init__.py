"""The chat as a web page, which `engraft serve` and `engraft ui` share."""
