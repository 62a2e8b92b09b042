"""From a photo and example boxes to a result: views, tiles, passes of the network, and objects."""
