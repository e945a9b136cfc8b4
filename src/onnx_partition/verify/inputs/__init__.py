"""Inputs that a model accepts, ordinary and awkward.

An ordinary input is recognised by its use or its name:

- Ids index a weight, and stay below its rows. Channels take the size of the weight that they meet first.
- A mask is ones, in some sets with padding at the end. Positions count from the past length, which the
  mask's length includes. A length is that of the input which it describes.
- A sample rate is 16000, an image size is the image's, and a few floats (speed, scale) are 0.6 to 1.

Sizes are tried from small to large until three sets run, which finds demands such as a height of 48. The
awkward sets follow, a kind at a time, and one is skipped only if the original fails on it or does not
repeat its own result. A device is spared the ties, and one that computes in float16 the large values.
"""
