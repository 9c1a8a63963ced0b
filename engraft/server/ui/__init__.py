"""`engraft ui`: one local page that goes from a dropped file to a chat."""
