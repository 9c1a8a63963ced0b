"""An overlay in conversation, beside the base model and the facts pasted into the prompt."""
