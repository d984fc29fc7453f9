"""Text in, finished audio out. It runs on callers' threads, and never touches a device."""
