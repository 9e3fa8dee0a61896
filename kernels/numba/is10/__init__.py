"""The kernels of the INTERSPEECH 2010 feature set: one clip in, on the calling thread."""
