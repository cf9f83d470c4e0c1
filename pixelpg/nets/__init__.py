"""Networks: encoder, core, head."""
