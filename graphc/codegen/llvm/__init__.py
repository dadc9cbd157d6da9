"""Writing LLVM IR and turning it into machine code. Nothing here knows about graphs."""
