// Each line registers the function that the file of the same name defines. Messages list the families in this order.
SNUG_FAMILY(gpt2)
SNUG_FAMILY(llama)
SNUG_FAMILY(qwen2)
SNUG_FAMILY(qwen3)
SNUG_FAMILY(qwen3_moe)
SNUG_FAMILY(mixtral)
SNUG_FAMILY(mistral)
