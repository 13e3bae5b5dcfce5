"""The HTTP front of one Triton or many: the APIs of KServe, OpenAI, Cohere and Hugging Face."""
