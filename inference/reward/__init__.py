"""Process reward models, as they score. Only numpy is needed until a language model is loaded."""
