"""What models that listen add: conversation, transcription and the step API."""
