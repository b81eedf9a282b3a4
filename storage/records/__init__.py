"""How records are written and read back, and how erased records are kept from returning."""
