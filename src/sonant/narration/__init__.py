"""Books and files of prompts to resumable audio. `sonant narrate` is the interface."""
