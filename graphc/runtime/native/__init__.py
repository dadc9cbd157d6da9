"""The native code that every compiled function shares."""
