"""Bounds on input and on work. docs/counting.md states them for users."""

MAX_IMAGE_PIXELS = 250_000_000
MAX_IMAGE_VALUES = 4 * MAX_IMAGE_PIXELS  # over all the channels of one frame
MAX_EXEMPLARS = 16  # of one class, and of all the classes in one pass of the network
MAX_CLASSES = 32
MIN_BOX_SIDE = 2  # pixels
MAX_TEXT_BYTES = 1 << 20  # of a file of boxes
MAX_REGIONS = 2000  # of one photo
MAX_REGION_CORNERS = 600_000  # of all its regions together
MAX_PHOTO_LIST_BYTES = 64 << 20  # of a file of regions or corrections
MAX_MOSAIC_PIXELS = 50_000_000_000  # of a GeoTIFF, which is read window by window
MAX_EXEMPLAR_FILE_BYTES = 64 << 20
# Small boxes enlarge the photo only this far, so a stray click cannot multiply the work on a large one.
MAX_ENLARGED_PIXELS = 24_000_000

SIDE_MULTIPLE = 32
# One pass of the network is at most this many pixels, within one of these heights and widths. The rest is tiled.
MAX_PASS_PIXELS = 2_700_000
PASS_SIZES = ((1728, 1728), (1280, 3072), (3072, 1280))
TILE_SIDE = 1152
USUAL_MAPS = 4  # memory grows with pixels times exemplars, so a pass with more of them gets fewer pixels
