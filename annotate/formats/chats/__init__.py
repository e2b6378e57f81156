"""Chats and agent runs: OpenAI messages, Anthropic blocks, ShareGPT and LLaMA-Factory."""
