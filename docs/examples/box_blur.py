"""A box blur of a photo from its integral image. Arguments: backends (default: all here).

Needs scikit-image, which brings the photo and SciPy.
"""

import sys

import numpy as np
from scipy import ndimage
from skimage import data

import xscan

WIDTH = 15


def integral_image(image):
    """Return the sum of all pixels above and left of each corner. uint8 widens by itself."""
    down = xscan.cumulative_sum(image, axis=0, include_initial=True)
    return xscan.cumulative_sum(down, axis=1, include_initial=True)


def blur(photo, backend):
    """Average each square of pixels. It takes four look-ups, whatever its width."""
    margin = WIDTH // 2
    padded = np.pad(photo, [(margin, margin), (margin, margin), (0, 0)], mode="edge")
    sums = xscan.asarray(integral_image(xscan.asarray(padded, backend=backend)), backend="numpy")
    bands = sums[WIDTH:] - sums[:-WIDTH]
    return (bands[:, WIDTH:] - bands[:, :-WIDTH]) / WIDTH**2


photo = data.astronaut()
expected = ndimage.uniform_filter(photo.astype(np.float64), (WIDTH, WIDTH, 1), mode="nearest")
for backend in sys.argv[1:] or xscan.available_backends():
    error = abs(blur(photo, backend) - expected).max()
    assert error < 1e-9
    print(f"{backend}: blurred {photo.shape}, largest difference from SciPy {error:.1e}")
