"""What a model carries from one run to the next, such as a language model's cache."""
