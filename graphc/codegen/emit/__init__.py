"""Sizes and scalar expressions as LLVM instructions, for either back end."""
