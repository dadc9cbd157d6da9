"""The native code that every compiled function shares. It is generated once in a process."""
