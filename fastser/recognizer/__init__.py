"""Audio in, emotions out."""
