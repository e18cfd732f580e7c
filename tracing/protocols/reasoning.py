"""The keys under which a message keeps reasoning, and other content that only one protocol can express.

The provider requires that content unchanged in the next request, and any other provider would reject it.
"""

ANTHROPIC_BLOCKS = "anthropic_content"
RESPONSES_ITEMS = "responses_items"
GEMINI_PARTS = "gemini_parts"
BEDROCK_BLOCKS = "bedrock_content"
NATIVE_KEYS = (ANTHROPIC_BLOCKS, RESPONSES_ITEMS, GEMINI_PARTS, BEDROCK_BLOCKS)  # each holds the whole message

THINKING_TYPES = ("thinking", "redacted_thinking")  # types of a block, or of a chat content part
CHAT_FIELDS = ("reasoning_details", "reasoning_content", "extra_content")  # OpenRouter, DeepSeek, Gemini
CHAT_PARTS = "reasoning_parts"  # the thinking parts of the content, as Mistral sends them
