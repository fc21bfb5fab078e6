"""The dialects of tables: how people lay out columns, and spell what is in them."""
